"""The axis-map language, evaluated naively from its definition, and random maps to try."""

import math
from collections import Counter
from dataclasses import dataclass

PADDINGS = ["#", "#{0}", "#{!}"]


@dataclass(frozen=True)
class Node:
    text: str
    size: int
    operator: str
    parts: tuple = ()
    n: int = 0

    def then(self, operator, n):
        size = self.size // n if operator == "/" else n
        return Node(f"{self.text} {operator} {n}", size, operator, (self,), n)

    def cells(self):
        """For each position, its index as a dict, or the padding that it is."""
        return [self._cell(position) for position in range(self.size)]

    def _cell(self, position):
        index, paddings, sums = {}, [], Counter()

        def walk(node, i):
            if node.operator == "axis":
                index[node.text] = index.get(node.text, 0) + i
            elif node.operator == "list":
                for part in reversed(node.parts):
                    i, digit = divmod(i, part.size)
                    walk(part, digit)
            elif node.operator in PADDINGS:
                if i < node.parts[0].size:
                    walk(node.parts[0], i)
                else:
                    paddings.append(node.operator)
            elif node.operator != "repeat":
                # Digits of one source are added up before it is evaluated.
                while node.operator in "/%=":
                    i, node = i * node.n if node.operator == "/" else i, node.parts[0]
                sums[node] += i

        walk(self, position)
        while sums:
            outermost = max(sums, key=lambda node: len(node.text))
            walk(outermost, sums.pop(outermost))
        return max(paddings, key=PADDINGS.index) if paddings else index


def listed(nodes, brackets="[]"):
    text = brackets[:1] + ", ".join(node.text for node in nodes) + brackets[1:]
    return Node(text, math.prod(node.size for node in nodes), "list", tuple(nodes))


def random_map(rng, sizes, whole=True):
    """Splits, groups, pads, repeats and shuffles axes. Unless `whole`, it may drop indices."""
    terms = [Node(name, size, "axis") for name, size in sizes.items()]
    for _ in range(rng.integers(6)):
        if listed(terms).size > 600:
            break
        term, action = terms.pop(rng.integers(len(terms))), rng.integers(7)
        n = int(rng.choice([n for n in range(1, term.size + 1) if term.size % n == 0]))
        if action == 0 and terms:
            terms.append(listed([term, terms.pop()], "()"))
        elif action == 1:
            terms.append(term.then(str(rng.choice(PADDINGS)), term.size + int(rng.integers(1, 4))))
        elif action == 2 and whole is not None:
            terms.append(listed([term, Node("2", 2, "repeat")][:: rng.choice([1, -1])]))
        elif action == 3 and not whole:
            terms.append(
                term.then(*[("/", n), ("=", int(rng.integers(term.size)) + 1)][rng.integers(2)])
            )
        elif action == 4:
            n = int(rng.integers(2, 6))
            term = term.then(str(rng.choice(PADDINGS)), (term.size // n + 1) * n)
            terms += [term.then("/", n), term.then("%", n)]
        else:
            terms += [term.then("/", n), term.then("%", n)]
    return listed([terms[i] for i in rng.permutation(len(terms))], "")
