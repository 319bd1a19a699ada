# yaml-language-server: $schema=../schemas/test.schema.json
workflow: competitor_analysis.yaml

# A mock is matched by a node's id, else by a tool's name.
x-mocks: &usual
  search_news:
    output:
      - {title: Acme hires, url: https://news.example.com/1, published: 2026-12-20}
      - {title: Acme <b>cuts</b> prices, url: https://news.example.com/2, published: 2027-01-02}
  website:
    output: |
      <h1>Pricing</h1>
      <script type="application/ld+json">{"offers": [{"name": "Team", "price": 49, "priceCurrency": "EUR"}]}</script>
  filing:
    output:
      - {quarter: 2026-Q3, revenue: 520}
  ours:
    output:
      - {quarter: 2026-Q3, revenue: 490}
      - {quarter: 2026-Q4, revenue: 560}
  file.write: {output: a file}
  publish_page: {output: {status: 204, headers: {}, body: ""}}

cases:
  all three sources reach the published page:
    now: 2027-01-04T07:00:00Z
    mocks: *usual
    expect:
      status: succeeded
      outputs:
        comparison:
          - {quarter: 2026-Q3, ours: 490, theirs: 520}
          - {quarter: 2026-Q4, ours: 560, theirs: null}
      calls:
        search_news:
          - {about: Acme, since: 2026-12-05}
        publish_page:
          - {title: Competitor Acme}
      that:
        - headlines.output[0].published == '2027-01-02'
        - report.output is matches('Team. 49 EUR')
        - report.output is matches('behind by 30')

  markup in a headline stays text:
    mocks: *usual
    expect:
      that:
        - report.output is matches('Acme &lt;b&gt;cuts')

  a news search that stays down is tried three times, then left out:
    mocks:
      <<: *usual
      search_news: {error: {kind: transient, code: 503}}
    expect:
      status: partial_success
      nodes: {news: degraded, publish: success}
      calls:
        search_news: [{}, {}, {}]
      that:
        - report.output is matches('The news could not be read')

  a website without prices degrades that part alone:
    mocks:
      <<: *usual
      website: {output: <h1>Call us for a quote</h1>}
    expect:
      nodes: {website: success, prices: degraded, publish: success}

  a filing that hangs leaves our own figures in the chart:
    mocks:
      <<: *usual
      filing: {output: [], after: 1h}   # Time is virtual, so three timeouts of 20s pass at once.
    expect:
      nodes: {filing: degraded, chart: success}
      that:
        - filing.error.kind == 'timeout'

  with every source down nothing is published:
    mocks:
      <<: *usual
      news: {error: tool}
      website: {error: tool}
      filing: {error: tool}
    expect:
      status: failed
      calls: {file.write: [], publish_page: []}

  without a token the page is only saved:
    secrets: {WIKI_TOKEN: null}
    mocks: *usual
    expect:
      status: succeeded
      nodes: {save: success, publish: skipped}
