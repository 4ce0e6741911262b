import io

import pandas as pd
import pytest
import seaborn as sns
from conftest import close
from IPython.lib.pretty import pretty
from matplotlib.colors import same_color
from PIL import Image

from tta_lib import compare, load_bank, make_method
from tta_lib.course import GraphExplorer, ViewExplorer
from tta_lib.evaluate import method_for
from tta_lib.methods.selection import entropy
from tta_lib.report.alt_text import in_words
from tta_lib.report.style import SKY, add_caption
from tta_lib.report.view_analysis import view_logits


def graph_explorer():
    return GraphExplorer(load_bank("sample:clip-stream"), images=60)


def view_explorer():
    photos = load_bank("sample:clip-photos")
    return ViewExplorer(photos, {"rta": method_for(photos, "rta").selector})


@pytest.mark.parametrize(
    ("make", "moves"),
    [
        (
            graph_explorer,
            {
                "seen": 60,
                "focus": 3,
                "threshold": 0.9,
                "neighbours": 1,
                "window": 1,
                "prior_count": 3,
            },
        ),
        (view_explorer, {"image": 1, "ranking": "rta", "page": 11}),
    ],
)
def test_every_control_redraws_the_picture(make, moves):
    explorer = make()
    image = explorer.widget().children[1]
    pictures = {bytes(image.value)}
    for name, control in explorer.controls.items():
        control.value = moves[name]
        pictures.add(bytes(image.value))
    assert len(pictures) == len(moves) + 1


def test_the_graph_is_sures_whichever_way_the_sliders_got_there():
    explorer = graph_explorer()
    for seen, options in [(20, {}), (50, {}), (10, {}), (30, {"prior_count": 3, "window": 2})]:
        fresh = make_method("sure", explorer.bank.text_features, 100, **options)
        for views in explorer.bank.features[:seen]:
            fresh.step(views)
        close(explorer.after(seen, **options).graph().adjacency, fresh.graph().adjacency, 1e-6)


def test_views_are_paged_from_the_best():
    explorer = view_explorer()
    expected = entropy(view_logits(explorer.photos, 2)).argsort(stable=True).tolist()
    assert explorer.ranked(2, "entropy") == expected
    titles = [ax.get_title() for ax in explorer.figure(image=2, ranking="entropy", page=2).axes]
    assert f"view {expected[6]}," in titles[1] and len(titles) == 7


def test_the_view_explorer_shows_each_cost_and_the_selectors_answer():
    explorer = view_explorer()
    photos, figure = explorer.photos, explorer.figure(image=2, ranking="entropy", page=1)
    costs = [float(ax.get_xlabel().removeprefix("cost ")) for ax in figure.axes[1:]]
    assert costs == pytest.approx(entropy(view_logits(photos, 2)).sort().values[:6], rel=1e-3)
    answer = method_for(photos, "entropy").step(photos.features[2]).argmax()
    assert f" {photos.class_names[answer]}, " in figure.get_suptitle()


def test_the_view_explorer_keeps_the_share_that_it_is_given():
    explorer = ViewExplorer(load_bank("sample:clip-photos"), {}, keep=0.5)
    assert (
        "The best 32 together" in explorer.figure(image=0, ranking="entropy", page=1).get_suptitle()
    )


def test_the_graph_explorer_always_draws_an_edge():
    explorer = GraphExplorer(load_bank("sample:clip-stream"))
    values = {name: control.value for name, control in explorer.controls.items()}
    assert all(explorer.figure(**values | {"seen": n}).axes[0].patches for n in range(200, 400, 20))


def test_the_graph_explorer_shows_the_class_that_gains_most():
    explorer = GraphExplorer(load_bank("sample:clip-stream"), images=40)
    values = {name: control.value for name, control in explorer.controls.items()}
    for seen in range(1, 41):
        network, bars = explorer.figure(**values | {"seen": seen}).axes
        trace = explorer._method.trace
        name = explorer.bank.class_names[(trace.posterior - trace.raw).argmax()][:11]
        assert any(" ".join(text.get_text().split()).startswith(name) for text in network.texts)
        (marked,) = (t.get_text() for t in bars.get_yticklabels() if "gains" in t.get_text())
        assert marked.startswith(name)


@pytest.mark.parametrize(("page", "framed"), [(1, 6), (2, 2), (3, 0)])
def test_the_kept_views_are_marked_on_the_photo_on_every_page(page, framed):
    explorer = ViewExplorer(load_bank("sample:clip-photos"), {}, keep=1 / 8)
    photo, *crops = explorer.figure(image=2, ranking="entropy", page=page).axes
    marks = [each for each in photo.patches if same_color(each.get_edgecolor(), SKY)]
    boxes = explorer.photos.boxes[2, explorer.ranked(2, "entropy")[:8]]
    close(sorted(mark.get_x() for mark in marks), boxes[:, 0].sort().values)
    close(sorted(1 - mark.get_y() for mark in marks), boxes[:, 1].sort().values)
    assert sum(len(ax.patches) for ax in crops) == framed


def test_a_backbone_and_a_comparison_show_as_one_line(tiny_clip):
    assert pretty(tiny_clip) == "Backbone('tiny-clip', 32 px, on cpu)"
    run = compare(load_bank("sample:clip-photos"), "entropy")
    assert pretty(run) == f"Comparison(entropy; shuffled; {run.bank!r})"


def test_a_figures_alt_text_says_what_it_plots():
    rows = pd.DataFrame({"views": [1, 2], "gain": [3, 4], "method": ["RTA", "SURE"], "on": "cats"})
    figure = sns.relplot(rows, x="views", y="gain", hue="method", col="on").figure
    add_caption(figure, "Of 9 images.")
    assert in_words(figure) == (
        "A chart. Horizontal axis: views. Vertical axis: gain. It compares: RTA; SURE. "
        "Panels: on = cats. Of 9 images."
    )


def test_the_animation_has_its_frames():
    assert Image.open(io.BytesIO(graph_explorer().animation(frames=3))).n_frames == 3
