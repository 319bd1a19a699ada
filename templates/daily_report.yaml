# yaml-language-server: $schema=../schemas/workflow.schema.json
description: >-
  The morning report: orders, open incidents and this machine's health, as Markdown.
  It is posted to chat when the secret CHAT_WEBHOOK is set.

inputs:
  day: {type: string, format: date, default: $<run.date>, description: The day that the report is filed under.}
  orders_file: {type: string, format: path, default: daily_report/orders.csv, description: The order export.}
  incidents_file: {type: string, format: path, default: daily_report/incidents.json, description: The incident export.}
  out_dir: {type: string, format: path, default: ../out, description: Where the report is written.}
  disk_warning: {type: integer, minimum: 1, maximum: 100, default: 90, description: Warn from this disk use in percent.}

secrets: [CHAT_WEBHOOK]

nodes:
  # The four sources refer to no other node, so they all start at once.
  orders:
    tool: file.read
    args:
      path: $<inputs.orders_file>
    parse: csv
    returns:
      type: array
      items:
        type: object
        required: [order, region, status, total]
        properties:
          total: {type: number}

  incidents:
    description: A report without incidents beats no report, so this source may fail.
    tool: file.read
    args:
      path: $<inputs.incidents_file>
    parse: json
    on_failure: degrade
    fallback: []

  disk:
    run: df -P . | awk 'NR == 2 { print $(NF - 1) + 0 }'
    parse: json
    returns: {type: integer}
    idempotent: true

  machine:
    run: uname -sn
    idempotent: true

  sales:
    tool: value
    args:
      value:
        paid: $<orders.output | selectattr('status', 'eq', 'paid')>
        refunded: $<orders.output | selectattr('status', 'eq', 'refunded') | length>

  alerts:
    tool: value
    args:
      value:
        open: $<incidents.output | selectattr('state', 'eq', 'open') | sort(attribute='severity')>
        incidents_unknown: $<(incidents.status == 'degraded')>
        disk_is_filling: $<(disk.output >= inputs.disk_warning)>

  report:
    tool: template
    args:
      file: daily_report/report.md.j2

  save:
    tool: file.write
    args:
      path: $<inputs.out_dir>/daily-report-$<inputs.day>.md
      content: $<report.output>

  post:
    when: secrets.CHAT_WEBHOOK is defined
    tool: http
    args:
      method: POST
      url: $<secrets.CHAT_WEBHOOK>
      json:
        text: $<report.output>

outputs:
  report: $<report.output>
