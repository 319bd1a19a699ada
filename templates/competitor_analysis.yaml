# yaml-language-server: $schema=../schemas/workflow.schema.json
description: >-
  A competitor's news, prices and revenue beside your own figures, as one web page with a chart.
  It is published to the wiki when the secret WIKI_TOKEN is set.

inputs:
  company: {type: string, pattern: '^\w[\w .&-]*$', default: Acme, description: The competitor's name.}
  news_url: {type: string, default: https://news.example.com/search, description: A news search that answers in JSON.}
  website_url: {type: string, default: https://acme.example.com/pricing, description: Their pricing page.}
  filing_url: {type: string, default: https://filings.example.com/acme.csv, description: Their revenue by quarter.}
  wiki_url: {type: string, default: https://wiki.example.com, description: Where the page is published.}
  our_figures: {type: string, format: path, default: competitor_analysis/our_figures.csv}
  out_dir: {type: string, format: path, default: ../out, description: Where the page and the chart are written.}

secrets: [WIKI_TOKEN]

# A key that starts with x- is ignored, so it can hold anchors.
x-quarters: &quarters
  type: array
  items:
    type: object
    required: [quarter, revenue]
    properties:
      revenue: {type: number, minimum: 0}

# A named tool keeps an API's details in one place, and a test can mock it by that name.
tools:
  search_news:
    description: Articles that mention a company.
    params:
      url: {type: string}
      about: {type: string}
      since: {type: string, format: date}
    tool: http
    args:
      url: $<params.url>
      query:
        q: $<params.about>
        from: $<params.since>
    output: $<this.output.body.articles>
    returns:
      type: array
      items: {type: object, required: [title, url, published]}

  download:
    description: The text at an address.
    params:
      url: {type: string}
    tool: http
    args:
      url: $<params.url>
    output: $<this.output.body>
    timeout: 20s

  publish_page:
    description: Create or replace a wiki page.
    params:
      wiki: {type: string}
      title: {type: string}
      html: {type: string}
    tool: http
    args:
      method: PUT
      url: $<params.wiki>/pages/$<params.title>
      headers:
        Authorization: Bearer $<secrets.WIKI_TOKEN | default('')>
        Content-Type: text/html; charset=utf-8
      body: $<params.html>
    idempotent: true               # The same page twice does no harm, so a passing fault is retried.

nodes:
  # The sources refer to no other node, so they are fetched at once. Where one fails, its fallback is used.
  news:
    tool: search_news
    args:
      url: $<inputs.news_url>
      about: $<inputs.company>
      since: $<run.date | date_add(days=-30)>
    on_failure: degrade
    fallback: []

  website:
    tool: download
    args:
      url: $<inputs.website_url>
    on_failure: degrade
    fallback: ""

  filing:
    tool: download
    args:
      url: $<inputs.filing_url>
    parse: csv
    returns: *quarters             # This also turns the revenue column from text into numbers.
    on_failure: degrade
    fallback: []

  ours:
    tool: file.read
    args:
      path: $<inputs.our_figures>
    parse: csv
    returns: *quarters

  headlines:
    tool: value
    args:
      value: $<(news.output | selectattr('url', 'matches', '^https?://') | sort(attribute='published', reverse=true))[:5]>

  prices:
    description: The offers in the page's JSON-LD, which outlasts a redesign better than its markup does.
    tool: value
    args:
      value: >-
        $<(website.output | split('<script type="application/ld+json">') | last
        | split('</script>') | first | from_json).offers>
    returns:
      type: array
      items: {type: object, required: [name, price]}
    on_failure: degrade
    fallback: []

  comparison:
    description: One row for each of our quarters, with null where they have not filed.
    foreach: $<ours.output>
    tool: value
    args:
      value:
        quarter: $<item.quarter>
        ours: $<item.revenue>
        theirs: $<(filing.output | selectattr('quarter', 'eq', item.quarter))[0].revenue | default(none)>

  has_findings:
    description: An empty page must not replace the last good one.
    tool: assert
    args:
      that: (headlines.output + prices.output + filing.output) | length > 0
      message: no source gave anything to report

  chart:
    tool: template
    args:
      file: competitor_analysis/chart.svg.j2
      escape: html                 # A .html template does this by itself.

  report:
    needs: has_findings            # Only order that no reference shows takes `needs`.
    tool: template
    args:
      file: competitor_analysis/report.html.j2

  save:
    foreach:
      - type: html
        content: $<report.output>
      - type: svg
        content: $<chart.output>
    tool: file.write
    args:
      path: $<inputs.out_dir>/competitor-$<inputs.company>-$<run.date>.$<item.type>
      content: $<item.content>

  publish:
    when: secrets.WIKI_TOKEN is defined
    tool: publish_page
    args:
      wiki: $<inputs.wiki_url>
      title: Competitor $<inputs.company>
      html: $<report.output>

outputs:
  files: $<save.output>
  comparison: $<comparison.output>
