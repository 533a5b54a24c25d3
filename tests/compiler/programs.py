"""Random programs for the judge. `python tests/compiler/programs.py FIRST COUNT` runs many.

A program keeps to operations whose results are exact, so that no rounding can change a branch.
"""

import collections
import random
import sys
import textwrap

import judge

import vecconn

INTEGER_CLASSES = [
    "np.int8",
    "np.uint8",
    "np.int16",
    "np.int32",
    "np.uint32",
    "np.int64",
    "np.uint64",
]
# Each category's forms. `{name}` is a fresh expression of that category, and `$name` a variable.
EXPRESSIONS = {
    "int": """
        n ; k ; {small} ; s.count ; $int ; len({list}) ; len({dict}) ; len({set}) ; len({text})
        int({number}) ; {int} + {int} ; {int} - {int} ; {int} * {int} ; {int} // {int} ; {int} % {int}
        {int} & {int} ; {int} ^ {int} ; {int} << {index} ; {int} >> {index} ; -{int} ; ~{int}
        abs({int}) ; round({real}) ; math.floor({real}) ; {list}.count({int}) ; {pet}.legs
        ({int} if {test} else {int}) ; min({int}, {int}) ; {int} ** 2 ; factorial({index})
        {list}[{index}] ; {list}.pop() ; {dict}.get({int}, {small}) ; {dict}[{index}] ; {pair}[{index}]
        sum({list}) ; max({list}) ; s.queue[{index}] ; bisect.bisect({list}, {int}) ; hash({pair})
        sum(v for v in {iterable} if v > {int}) ; combine({int}, *{pair}, scale={small})
        Move({index}).value ; int({vector}.sum()) ; {pet}.hurt({small}) ; next(iter({set}), {small})
    """,
    "small": "0 ; 1 ; 2 ; 3 ; 5 ; -1 ; -4 ; 100 ; 300",
    "index": "0 ; 1 ; 2 ; -1 ; n ; k ; k % 3 ; n % 2 ; {int} % 3 ; {int} % 2",
    "real": """
        x ; 0.5 ; -2.25 ; 0.1 ; float({number}) ; {real} + {int} ; {real} * {real} ; {int} / {int}
        {real} - {real} ; {real} / {real} ; {real} // {real} ; {real} % {real} ; abs({real})
        math.sqrt({real}) ; round({real}, 1) ; rng.random()
    """,
    "scalar": """
        s.bytes[{index}] ; s.reals[{index}] ; s.grid[{index}, {index}] ; {vector}[{index}]
        {dtype}({index}) ; np.float32({real}) ; np.float64({int}) ; np.int64({int}).astype({dtype})
        np.bool_({test}) ; {vector}.max() ; {vector}.argmin() ; rng.integers(5) ; {matrix}.min()
    """,
    "number": """
        {int} ; {real} ; {scalar} ; {test} ; $number ; {scalar} {operator} {number}
        {number} {operator} {scalar} ; {number} {operator} {number} ; -{number} ; abs({number})
        ({number} if {test} else {number}) ; max({number}, {number}) ; ({number} or {number})
        {scalar} {bitwise} {int} ; {scalar} {bitwise} {scalar} ; np.clip({number}, {small}, 7)
        np.maximum({number}, {number}) ; np.sign({scalar}) ; {pet}.sound() ; {mixed}[{index}]
    """,
    "test": """
        n > 0 ; k < 2 ; {int} {relation} {int} ; {number} {relation} {number} ; not {test}
        ({test} and {test}) ; ({test} or {test}) ; {int} in {list} ; {int} in {dict} ; {int} in {set}
        {list} {relation} {list} ; {pair} {relation} {pair} ; {text} {relation} {text} ; bool({list})
        {set} <= {set} ; isinstance({pet}, Wolf) ; isinstance({number}, float) ; {pet}.alive
        {pet} is {pet} ; s.maybe is None ; any(v > {int} for v in {iterable}) ; {mask}.any()
        {list} is {list} ; {text} in {text} ; {dict} == {dict} ; {small} < {int} <= {int}
    """,
    "text": """
        'ab' ; 'a long enough word' ; $text ; str({int}) ; f'{{n}}:{{k}}' ; {text} + {text}
        {text}[{slice}] ; ('x' if {test} else 'yy') ; Move({index}).name ; {text} * {index}
    """,
    "pair": "(n, k) ; ({int}, {int}) ; STEPS[{index}] ; divmod({int}, {int}) ; Point({int}, {int}) ; $pair",
    "slice": ": ; 1: ; :2 ; ::-1 ; ::2 ; {index}: ; :{index} ; {index}:{index} ; 1:3",
    "iterable": """
        {list} ; {list} ; range({index}) ; range({index}, 5, 2) ; {pair} ; {set} ; {dict} ; s.queue
        {dict}.values() ; reversed({list}) ; evens({index} + 3) ; map(abs, {list})
        itertools.chain({pair}, {list})
    """,
    "list": """
        s.items ; $list ; $list ; [{int}, {int}] ; [{int}] * {index} ; {list}[{slice}] ; {list} + {list}
        list({iterable}) ; sorted({iterable}) ; [v * {int} for v in {iterable}] ; LONG[{index}:4]
        [v for v in {iterable} if v != {int}] ; sorted({list}, key=lambda v: v % 3) ; [*{pair}, {int}]
        [a + b for a, b in zip({iterable}, {iterable})] ; [i * v for i, v in enumerate({iterable})]
        copy.copy({list}) ; ({list} if {test} else {list})
    """,
    "mixed": "$mixed ; [{number}, {number}] ; [0] * 3 ; {vector}.tolist() ; list({vector})",
    "dict": """
        s.table ; $dict ; {{0: {int}, 1: {int}}} ; {{{int}: {int}}} ; {{v: {int} for v in {iterable}}}
        {{**{dict}, {index}: {int}}} ; dict({dict}) ; dict(enumerate({list}))
    """,
    "set": """
        s.marks ; $set ; {{{int}, {int}}} ; set({iterable}) ; {set} | {set} ; {set} & {set}
        {set} - {set} ; {set} ^ {set} ; {{v * 8 for v in {iterable}}}
    """,
    "pet": """
        s.pets[{index}] ; $pet ; $pet ; Wolf({int}) ; Bird({int}) ; ({pet}.friend or {pet})
        min(s.pets, key=lambda p: p.health) ; copy.copy({pet})
    """,
    "vector": """
        s.bytes ; s.reals ; s.grid[{index}] ; $vector ; $vector ; {matrix}[{index}] ; {vector}[::-1]
        {vector} {operator} {number} ; {vector} {operator} {vector} ; {number} {operator} {vector}
        -{vector} ; abs({vector}) ; {vector}.copy() ; np.array([{int}, {number}, 2, 3]) ; {vector} & 6
        {vector}.astype(np.float32) ; np.roll({vector}, {int}) ; np.where({mask}, {vector}, {index})
        np.clip({vector}, 1, 9) ; {matrix}.sum(axis=0) ; {matrix}.max(0) ; {vector}[{slice}]
        {vector}[{mask}] ; {vector}[[{index}, 0, 1, 1]] ; np.full(4, {number}) ; np.cumsum({vector})
        np.sort({vector}) ; np.array({list}) ; np.concatenate([{vector}[:2], {vector}[2:]])
        np.minimum({vector}, {number}) ; ({vector} if {test} else {vector}) ; np.zeros(4, {dtype})
    """,
    "mask": "{vector} {relation} {number} ; {vector} {relation} {vector} ; ~{mask} ; {mask} & {mask}",
    "matrix": """
        s.grid ; s.grid ; $matrix ; {matrix}[::-1] ; {matrix}[{slice}, {slice}] ; {matrix}.copy()
        {matrix} {operator} {vector} ; {matrix} {operator} {number} ; np.stack([{vector}, {vector}])
        {matrix}.T.reshape(-1, 4) ; np.rot90({matrix}, 2) ; np.pad({matrix}, 1)[:3, 1:5]
    """,
    "dtype": " ; ".join(INTEGER_CLASSES),
    "operator": "+ ; - ; * ; + ; - ; * ; / ; // ; %",
    "bitwise": "& ; | ; ^ ; >> ; <<",
    "relation": "< ; <= ; == ; != ; > ; >=",
}
STATEMENTS = """
    $int = {int} ; $int {operator2}= {int} ; $number = {number} ; $number {operator}= {number}
    $list = {list} ; $mixed = {mixed} ; $dict = {dict} ; $set = {set} ; $pet = {pet} ; $text = {text}
    $vector = {vector} ; $matrix = {matrix} ; $pair = {pair} ; $int, $number = {pair}
    s.count = {int} % 1000 ; s.maybe = {number} ; s.maybe = {list} ; s.maybe = {vector} ; s.maybe = {pet}
    s.items = {list} ; s.table = {dict} ; s.marks = {set} ; s.maybe = {text} ; s.pets.append({pet})
    {list}.append({int}) ; {list}.insert({index}, {int}) ; {list}.remove({int}) ; {list}.sort()
    {list}[{index}] = {int} ; {list}[{slice}] = {list} ; del {list}[{slice}] ; $list += {pair}
    {mixed}[{index}] {operator}= {number} ; heapq.heappush({list}, {int}) ; rng.shuffle({list})
    {dict}[{int}] = {int} ; {dict}[{index}] += 1 ; {dict}.pop({int}, 0) ; {dict}.update({dict})
    {set}.add({int}) ; {set}.discard({int}) ; $set |= {set} ; $set -= {set} ; {set}.pop()
    s.queue.append({int}) ; s.queue.appendleft({int}) ; s.queue.popleft() ; s.queue.rotate({index})
    {pet}.health = {int} % 9 ; {pet}.friend = {pet} ; {pet}.hurt() ; {vector}[{index}] = {index}
    {vector}[{slice}] = {vector}[{slice}] ; {vector}[{mask}] = {index} ; $vector {operator}= {number}
    $vector {operator}= {vector} ; $matrix {operator}= {vector} ; {matrix}[{index}] = {index}
    {matrix}[{slice}, {index}] += {index} ; s.reals[{index}] = {number} ; s.reals[:] = {vector}
    s.grid[{index}, {index}] = {number} ; s.bytes[{index}] = {int} ; assert {test}
"""
EXPRESSIONS["operator2"] = "+ ; - ; * ; // ; % ; |"
VARIABLES = {
    **{
        "int": "k",
        "number": "x",
        "text": "''",
        "pair": "(k, 1)",
        "list": "[n, 4]",
        "mixed": "[0, x]",
    },
    **{"dict": "{}", "set": "{n}", "pet": "s.pets[0]", "vector": "s.reals", "matrix": "s.grid"},
}
ERRORS = ["IndexError", "KeyError", "ValueError", "ZeroDivisionError", "(TypeError, LookupError)"]


def forms(text):
    return [form.strip() for line in text.strip().splitlines() for form in line.split(" ; ")]


class Author:
    """Writes one program from one seed."""

    def __init__(self, seed):
        self.random, self.used, self.loops = random.Random(seed), {}, 0

    def variable(self, category):
        name = f"{category}_{self.random.randrange(2)}"
        self.used[name] = VARIABLES[category]
        return name

    def fill(self, form, depth):
        for category in VARIABLES:
            while f"${category}" in form:
                form = form.replace(f"${category}", self.variable(category), 1)
        return form.format_map(_Fresh(self, depth))

    def expression(self, category, depth):
        options = forms(EXPRESSIONS[category])
        if depth <= 0:
            options = [form for form in options if "{" not in form] or options[:1]
        text = self.fill(self.random.choice(options), depth - 1)
        is_bare = category in ("slice", "dtype", "operator", "operator2", "bitwise", "relation")
        return text if is_bare or text.isidentifier() else f"({text})"

    def block(self, depth, in_loop=False):
        lines = [self.statement(depth, in_loop) for _ in range(self.random.randint(1, 2))]
        return textwrap.indent("\n".join(lines), "    ")

    def statement(self, depth, in_loop=False):
        roll = self.random.random() if depth else 1
        if roll < 0.15:
            other = f"\nelse:\n{self.block(depth - 1, in_loop)}" if roll < 0.08 else ""
            return f"if {self.expression('test', 2)}:\n{self.block(depth - 1, in_loop)}{other}"
        if roll < 0.27:
            return self.loop(depth, roll < 0.24)
        if roll < 0.37:
            ending = self.random.choice([*(f"except {each}" for each in ERRORS), "finally"])
            return f"try:\n{self.block(depth - 1, in_loop)}\n{ending}:\n{self.block(0)}"
        if roll < 0.40:
            name, changed = f"inner_{self.random.randrange(100)}", self.variable("int")
            body = f"    nonlocal {changed}\n    {changed} = {self.expression('int', 1)} + step"
            return f"def {name}(step={self.expression('int', 0)}):\n{body}\n{name}()"
        if roll < 0.46 and in_loop:
            return f"if {self.expression('test', 1)}: {self.random.choice(['break', 'continue'])}"
        return self.fill(self.random.choice(forms(STATEMENTS)), 2)

    def loop(self, depth, is_for):
        """A count ends it, since the body may lengthen what it goes through."""
        self.loops += 1
        turns = f"turns_{self.loops}"
        head = f"while {self.expression('test', 1)}"
        if is_for:
            head = f"for {self.variable('int')} in {self.expression('iterable', 1)}"
        guard = f"    {turns} += 1\n    if {turns} > 4: break"
        return f"{turns} = 0\n{head}:\n{guard}\n{self.block(depth - 1, True)}"

    def program(self):
        statements = [self.statement(2) for _ in range(self.random.randint(1, 3))]
        result = self.expression(self.random.choice(list(VARIABLES)), 2)
        start = [f"{name} = {value}" for name, value in self.used.items()]
        return judge.as_function("\n".join([*start, *statements, ", ".join([result, *self.used])]))


class _Fresh:
    def __init__(self, author, depth):
        self.author, self.depth = author, depth

    def __getitem__(self, category):
        return self.author.expression(category, self.depth)


def verdicts(seeds, level=1):
    """By seed: None if the program is right, a `CompileError` if it is refused, or what is wrong."""
    sources = [Author(seed).program() for seed in seeds]
    try:
        compiled = judge.Compiled(sources, level)
    except vecconn.CompileError as error:
        if len(seeds) == 1:
            return {seeds[0]: error if error.__cause__ is None else repr(error.__cause__)}
        return {seed: verdicts([seed], level)[seed] for seed in seeds}
    return {seed: judge.disagreement(sources[i], compiled, i) for i, seed in enumerate(seeds)}


def main(first, count, batch=20):
    """One batch in twenty is optimised as hard as a user's env is."""
    tally = collections.Counter()
    for start in range(first, first + count, batch):
        level = 3 if start % (20 * batch) == 0 else 0
        for seed, verdict in verdicts(range(start, start + batch), level).items():
            kind = (
                "right" if verdict is None else "wrong" if isinstance(verdict, str) else "refused"
            )
            tally[kind] += 1
            if verdict is not None:
                print(f"{seed} is {kind}: {verdict}", flush=True)
    print(dict(tally))
    return tally["wrong"]


if __name__ == "__main__":
    sys.exit(bool(main(*map(int, sys.argv[1:]))))
