"""Run `check` on the whole field, without its twins and engine, and print the faults.

Findings are kept in FILE, so it resumes. Optimizers that are named are checked anew.
"""

import argparse
import json
from pathlib import Path

from optimizerbench import field
from optimizerbench.tools.check.report import answers


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--optimizers", type=lambda text: text.split(","))
    args = parser.parse_args()
    args.file.touch()
    known = dict(map(json.loads, args.file.read_text().splitlines()))
    for name in args.optimizers or [name for name in field.fields()["all"] if name not in known]:
        if not (entry := field.get_entry(name)).skip:
            known[name] = dict(answers(entry, faults_only=True))
            with args.file.open("a") as file:
                print(json.dumps([name, known[name]]), file=file)
    for name, findings in sorted(known.items()):
        for question, (verdict, detail) in findings.items():
            if verdict == "fault":
                print(f"{name}: {question}: {detail}")


if __name__ == "__main__":
    main()
