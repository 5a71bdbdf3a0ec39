"""Public modules."""

import json

from benchmarks.timing import command, print_table


def report(corpus):
    if not corpus:
        print("This needs --corpus.")
        return
    paths = sorted(p for p in corpus.iterdir() if p.name not in ("LICENSE", "manifest.tsv"))
    outcomes = []

    def rows():
        for path in paths:
            first = json.loads(command("run", path, "--json", "--repeats=1")())["modules"][0]
            outcomes.append(first["status"] == "ok")
            if outcomes[-1]:
                finite = all(output["finite"] for output in first["outputs"])
                yield path.name, first["devices"], "runs" + ", not finite" * (not finite)
            else:
                cause = first["message"].replace(f"{corpus}/", "").removeprefix(f"{path.name}: ")
                yield path.name, "", " ".join(cause.split()).replace("|", "\\|")[:220]

    print_table(["File", "Devices", "Result"], rows())
    print(f"\n{sum(outcomes)} of {len(outcomes)} run.")
