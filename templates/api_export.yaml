# yaml-language-server: $schema=../schemas/workflow.schema.json
description: Export the tickets of a paged API to one CSV file, within the API's rate limit.

inputs:
  since:
    type: string
    format: date
    default: $<run.date | date_add(days=-7)>
    description: The first day of changes to export.
  api_url: {type: string, default: https://support.example.com/api}
  page_size: {type: integer, minimum: 1, maximum: 1000, default: 200}
  out_dir: {type: string, format: path, default: ../out, description: Where the file is written.}

secrets: [SUPPORT_TOKEN]

pools:
  support_api: {rate: 5/s}         # Every request counts, repeated ones too.

tools:
  list_tickets:
    description: One page of tickets, and the cursor of the next page, which is null after the last.
    params:
      api: {type: string}
      since: {type: string, format: date}
      limit: {type: integer}
      cursor: {type: [string, "null"]}
    tool: http
    args:
      url: $<params.api>/tickets
      headers:
        Authorization: Bearer $<secrets.SUPPORT_TOKEN>
      query:
        updated_since: $<params.since>
        limit: $<params.limit>
        cursor: $<params.cursor>   # A null is left out of the address.
    output:
      tickets: $<this.output.body.tickets>
      next: $<this.output.body.next_cursor | default(none)>
    pool: support_api

nodes:
  pages:
    tool: list_tickets
    args:
      api: $<inputs.api_url>
      since: $<inputs.since>
      limit: $<inputs.page_size>
      cursor: $<this.previous.next | default(none)>
    # Each call sees the one before as this.previous. After a 429 or a 503 the same page is asked for again.
    poll:
      until: not this.output.next
      collect: true                # The output is the list of all pages.
      every: 0s                    # The pool sets the pace.
      for: 30m

  tickets:
    description: A ticket that changes during the export may be on two pages, and the later copy wins.
    tool: value
    args:
      value: $<pages.output | map(attribute='tickets') | flatten(1) | reverse | unique(attribute='id') | sort(attribute='id')>

  save:
    description: The write is atomic, so a reader never sees half an export.
    tool: file.write
    args:
      path: $<inputs.out_dir>/tickets-since-$<inputs.since>.csv
      content: $<tickets.output | to_csv>   # Text that looks like a formula stays text in a spreadsheet.

outputs:
  file: $<save.output>
  tickets: $<tickets.output | length>
