# yaml-language-server: $schema=../schemas/workflow.schema.json
# This one needs a model, such as `--model openai:NAME` or `--model anthropic:NAME`. Its test needs none.
description: Read the notes, the benchmarks and the feedback, and write a short digest of them.

inputs:
  out_dir: {type: string, format: path, default: ../out, description: Where the digest is written.}

planner:
  tools: [load_report]             # All that a model may call. It can't touch `save`, or read outside the folder.
  replan: 2

tools:
  load_report:
    description: Read one report, by its file name.
    params:
      name: {type: string}
    tool: file.read
    args:
      path: research_digest/$<params.name>

nodes:
  notes:
    tool: load_report
    args: {name: notes.md}

  # This file has since been renamed. The read fails, a model fixes it, and the other two are not read again.
  benchmarks:
    tool: load_report
    args: {name: benchmarks.csv}

  feedback:
    tool: load_report
    args: {name: feedback.txt}

  summary:
    tool: llm
    args:
      prompt: Sum this up in three sentences, with the figures that matter.
      context:
        notes: $<notes.output>
        benchmarks: $<benchmarks.output>
        feedback: $<feedback.output>

  save:
    tool: file.write
    args:
      path: $<inputs.out_dir>/digest-$<run.date>.md
      content: |
        # Digest for $<run.date>

        $<summary.output>

outputs:
  digest: $<summary.output>
