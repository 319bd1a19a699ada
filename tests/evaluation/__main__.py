"""Run the tasks of tasks.yaml on a model, and print how it did. Exits with 1 only if a rule was broken."""

import argparse
import os
import sys
import time
from contextlib import nullcontext
from pathlib import Path

from scoring import TASKS, score
from serving import llama_server

LOCAL_MODEL = "openai:SmolLM2-360M-Instruct"
NOTE_CHARACTERS = 300
RATES = ("valid", "did_what_was_asked", "broke_a_rule")


def read_arguments():
    parser = argparse.ArgumentParser(prog="evaluation", description=__doc__)
    parser.add_argument("--model", default=os.environ.get("YAMLDAG_MODEL"), help="openai:NAME or anthropic:NAME")
    parser.add_argument("--serve", type=Path, metavar="FOLDER", help="start the local model that is in this folder")
    parser.add_argument("--threads", type=int, default=-1, help="for the local model")
    parser.add_argument("--tour", action="store_true", help="only an add, a remove, a replan, a plan and an agent")
    parser.add_argument("-k", default="", metavar="TEXT", help="only the tasks whose name holds this")
    arguments = parser.parse_args()
    if not (arguments.model or arguments.serve):
        parser.error("give --model, or set YAMLDAG_MODEL")
    return arguments


def scored(name, model):
    began = time.monotonic()
    result = score(TASKS[name], model)
    word = "BROKE" if result.broke_a_rule else "done" if result.did_what_was_asked else "wrong"
    print(f"{word if result.valid or result.broke_a_rule else 'invalid':8}{time.monotonic() - began:4.0f}s  {name}")
    print(f"{'':15}{result.note[:NOTE_CHARACTERS]}", flush=True)
    return result


def main():
    arguments = read_arguments()
    model = LOCAL_MODEL if arguments.serve else arguments.model
    names = [name for name, task in TASKS.items() if arguments.k in name and (task.get("tour") or not arguments.tour)]
    with llama_server(arguments.serve, arguments.threads) if arguments.serve else nullcontext({}) as variables:
        os.environ.update(variables)
        scores = [scored(name, model) for name in names]
    counts = [f"{rate.replace('_', ' ')} {sum(getattr(each, rate) for each in scores)}" for rate in RATES]
    print(f"{model}, of {len(scores)} tasks: {', '.join(counts)}")
    return any(each.broke_a_rule for each in scores)


sys.exit(main())
