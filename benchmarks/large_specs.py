"""Specs with hundreds of variables and assumptions, as text."""


def _spec(size, source, target, assumptions, claim="P(y = 1)", model=""):
    names = ", ".join(f"x{k}" for k in range(size))
    return "\n".join(
        [
            f"variable y, {names}: binary",
            f"group x = {names}",
            model,
            f"source old {{ {source} }}",
            f"target new {{ {target} }}",
            *(f"assume {line}" for line in assumptions),
            f"claim {claim}",
        ]
    )


def chain(size, broken=None, source="observes x, y"):
    links = [f"x{k} -> x{k + 1}" for k in range(size - 1)] + [f"x{size - 1} -> y"]
    factors = [
        f"invariant P({link.split()[2]} | {link.split()[0]})" for k, link in enumerate(links) if k != broken
    ]
    return _spec(size, source, "observes x0", factors)


def full_history(size):
    factors = [f"invariant P(x{k} | {', '.join(f'x{j}' for j in range(k))})" for k in range(1, size)]
    return _spec(size, "observes x, y", "observes x0", [*factors, "invariant P(y | x)"])


def graph(size, shifting=0, source="observes x, y"):
    edges = "; ".join(f"x{k} -> x{k + 1}" for k in range(size - 1))
    stable = ", ".join(f"x{k}" for k in range(1, size) if k != shifting)
    return _spec(size, source, "observes x0", [f"graph {{ {edges}; x{size - 1} -> y; stable y, {stable} }}"])


def one_at_a_time(size, factor, claim):
    return _spec(
        size,
        "observes x, y, risk",
        "observes x, risk",
        [f"invariant P({factor.format(k)})" for k in range(size)],
        claim,
        "model risk predicts y { inputs x }",
    )


def stated_chain(size):
    links = [(f"x{k}", f"x{k + 1}" if k < size - 1 else "y") for k in range(size)]
    facts = "; ".join(
        f"P({child} = 1 | {parent} = 1) = 0.9; P({child} = 1 | {parent} = 0) = 0.1" for parent, child in links
    )
    return _spec(
        size, facts, "P(x0 = 1) = 1/2", [f"invariant P({child} | {parent})" for parent, child in links]
    )


def large_specs(size):
    """Each with the verdicts that would be right."""
    proved, unidentified = ("identified",), ("bounded", "impossible")
    return {
        "chain": (chain(size), proved),
        "chain, middle unrecorded": (chain(size, source="observes x0, y"), unidentified),
        "chain with a link missing": (chain(size, size // 2), unidentified),
        "chain on all that came before": (full_history(size), proved),
        "chain of stated facts": (stated_chain(size), proved),
        "graph": (graph(size), proved),
        "graph, middle unrecorded": (graph(size, source="observes x0, y"), proved),
        "graph with a shifting node": (graph(size, size // 2), unidentified),
        "each feature given the outcome": (one_at_a_time(size, "x{} | y", "prevalence"), proved),
        "the same, for accuracy": (one_at_a_time(size, "x{} | y", "accuracy"), unidentified),
        "the outcome given each feature": (one_at_a_time(size, "y | x{}", "accuracy"), unidentified),
        "each feature alone": (one_at_a_time(size, "x{}", "accuracy"), unidentified),
    }
