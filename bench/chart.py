"""Draws the README's chart from the tables of the benchmark page."""

from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).parent.parent / "docs"
# A label, then the first cell of the figure's row and the number of its column.
HEADLINES = [
    ("MiniGrid unchanged, against Gymnasium's Sync", "MiniGrid DoorKey-8x8", 2),
    ("MiniGrid unchanged, against EnvPool's C++ port", "DoorKey-8x8", 1),
    ("1,024 CartPoles, against EnvPool", "CartPole-v1", 2),
    ("1,024 CartPoles, against gymnax", "CartPole-v1", 3),
    ("1,024 CartPoles, against Gymnasium's NumPy batch", "1,024", 2),
    ("1,024 CartPoles, against PufferLib", "1,024", 4),
    ("32 Hoppers unchanged, against EnvPool", "Hopper", 4),
    ("PPO, against Stable-Baselines3", "Default networks", 2),
    ("PPO, against PPO wholly in JAX", "Default networks", 3),
    ("16 LunarLanders, against Gymnasium's Async", "16 LunarLanders", 3),
    ("16 LunarLanders, against Gymnasium's Sync", "16 LunarLanders", 2),
]

if __name__ == "__main__":
    lines = (DOCS / "benchmarks.md").read_text("utf-8").splitlines()
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines if line[:1] == "|"]
    texts = [next(row for row in rows if row[0] == name)[column] for _, name, column in HEADLINES]
    figure = Figure((8, 3.9), layout="constrained")
    axes = figure.subplots()
    widths = [float(text.rstrip("x")) - 1 for text in texts]
    axes.bar_label(axes.barh([each[0] for each in HEADLINES], widths, left=1), texts, padding=3)
    axes.set(xscale="log", xlim=(1, 400), xlabel="vecconn's steps a second, as a multiple")
    axes.xaxis.set_major_formatter("{x:.0f}x")
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(DOCS / "headline.png", dpi=100)
