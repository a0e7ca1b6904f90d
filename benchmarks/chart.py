"""The EC2 comparison as a picture."""

from matplotlib.figure import Figure

from benchmarks.harness import STAGES


def _label(sample):
    return f"{sample.seconds:.1f} s, {sample.calls:,} {'call' if sample.calls == 1 else 'calls'}"


def draw(results, path):
    figure = Figure(figsize=(9, 2.6), layout="constrained")
    names = list(results)
    colours = ["#1f6feb" if name == "Poolwright" else "#9aa4b2" for name in names]
    for index, axes in enumerate(figure.subplots(1, len(STAGES), sharey=True, sharex=True)):
        samples = [results[name][index] for name in names]
        bars = axes.barh(names, [sample.seconds for sample in samples], color=colours)
        axes.bar_label(bars, [_label(sample) for sample in samples], padding=3, fontsize=8)
        axes.set(title=f"{STAGES[index]}, 100 instances", xlabel="seconds", yinverted=True)
        axes.margins(x=0.75)
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)
