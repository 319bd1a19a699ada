# yaml-language-server: $schema=../schemas/test.schema.json
workflow: api_export.yaml

x-pages:
  - &first-page
    output:
      tickets:
        - {id: 1, subject: "Login fails, again", state: open}
        - {id: 2, subject: =1+1, state: open}
      next: page-2
  - &last-page
    output:
      tickets:
        - {id: 1, subject: "Login fails, again", state: closed}
        - {id: 3, subject: Refund, state: open}
      next: null

cases:
  the pages become one file, with each ticket once:
    now: 2027-01-08T06:00:00Z
    mocks:
      list_tickets: [*first-page, *last-page]
      save: {output: tickets.csv}
    expect:
      status: succeeded
      outputs: {tickets: 3}
      calls:
        list_tickets:
          - {since: 2027-01-01, cursor: null}
          - {since: 2027-01-01, cursor: page-2}
        save:
          - content: |
              id,subject,state
              1,"Login fails, again",closed
              2,'=1+1,open
              3,Refund,open

  a page that is refused for the rate is asked for again:
    mocks:
      list_tickets:
        - *first-page
        - {error: {kind: transient, code: 429}}
        - *last-page
      save: {output: tickets.csv}
    expect:
      outputs: {tickets: 3}
      calls:
        list_tickets: [{cursor: null}, {cursor: page-2}, {cursor: page-2}]

  a failure halfway writes no file:
    mocks:
      list_tickets:
        - *first-page
        - {error: {kind: tool, code: 401, message: the token has expired}}
    expect:
      status: failed
      calls: {save: []}
      that:
        - pages.error.code == 401

  an API that never reaches its last page is given up on:
    mocks:
      list_tickets: {<<: *first-page, after: 30s}
    expect:
      status: failed
      that:
        - pages.error.kind == 'timeout'

  a week with no tickets gives an empty file:
    mocks:
      list_tickets: {output: {tickets: [], next: null}}
      save: {output: tickets.csv}
    expect:
      status: succeeded
      calls:
        save: [{content: ""}]
