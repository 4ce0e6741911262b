"""A person's labels: the method, the file that holds them, and what may be scored."""

from functools import cache
from pathlib import Path

import pandas as pd
import pytest
import torch
from conftest import class_folders, close, picture, unit
from test_docs import ROOT, cell, commands, text

from tta_lib import TTAError, compare, encode_dataset, load_bank, load_dataset, make_method
from tta_lib.classify import classifier
from tta_lib.classify.folder import predict_bank, predict_folder
from tta_lib.course import Labeller
from tta_lib.data import ViewRecipe
from tta_lib.data.known import NONE_OF_THESE, random_draw, read_known, with_known
from tta_lib.methods.ours import few_labels
from tta_lib.support.errors import TTAWarning

VALIDATION = Path(__file__).with_name("eurosat-val.npz")
PATHS, NAMES = ["a/1.jpg", "a/2.jpg", "b/1.jpg", "-c d.png"], ["cat", "sea lion", "=dog"]


@pytest.fixture(autouse=True)
def own_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("TTA_CACHE_DIR", str(tmp_path / "cache"))


@cache
def satellite():
    bank = load_bank(VALIDATION)
    return bank, pd.Series([bank.class_names[label] for label in bank.labels], bank.paths)


def answers(**given):
    return predict_bank(satellite()[0], **given).set_index("path")


def test_asking_is_the_plain_greedy_choice():
    alike, doubt = few_labels.kernel(unit(40, 6), unit(40, 6), 0.8), unit(40, seed=1).abs()
    chosen = []
    for _ in range(8):
        rows = torch.tensor(chosen, dtype=torch.long)
        left = alike - few_labels.influence(alike, rows) @ alike[rows]
        worth = doubt @ left**2 / (left.diag() + few_labels.NOISE)
        chosen.append(int(worth.index_fill(0, rows, -1).argmax()))
    assert few_labels.most_telling(alike, doubt, 8) == chosen


def test_with_no_label_it_is_collection():
    plain, asked = answers(top=2), answers(top=2, ask=10)
    assert list(asked) == [*plain, "known", "ask"] and not asked.known.any()
    assert sorted(asked.ask.dropna()) == list(range(1, 11))
    assert asked.label.equals(plain.label) and asked.label_2.equals(plain.label_2)
    close(asked.confidence.tolist(), plain.confidence.tolist())


@pytest.mark.parametrize(("joined", "wrong"), [(4096, False), (4096, True), (150, False)])
def test_asked_labels_mend_the_other_images(joined, wrong, monkeypatch):
    monkeypatch.setattr(few_labels, "MOST_JOINED", joined)
    (bank, truth), known = satellite(), {}
    plain = table = answers(ask=10)
    for _ in range(3):
        asked = table.ask.dropna().sort_values().index
        assert len(asked) == 10 and not set(asked) & set(known)
        known |= truth[asked].to_dict()
        if wrong:
            known[asked[4]] = next(n for n in bank.class_names if n != truth[asked[4]])
        table = answers(known=known, ask=10)
    assert table.label[table.known].to_dict() == known
    gains = 1.0 * (table.label == truth) - (plain.label == truth)
    assert gains[~table.known].mean() > 0.04


def test_labels_can_name_a_class_that_the_text_rules_out():
    text, noise = torch.eye(8)[:3], 0.1 * unit(60, 8)
    features = torch.nn.functional.normalize(0.3 * text[0] + torch.eye(8)[7] + noise)
    method, known = few_labels.FewLabels(make_method("collection", text), features), {}
    assert not method.start.argmax(dim=1).any()
    known = dict.fromkeys(method.ask(known, method.probabilities(known), 10), 2)
    assert (method.probabilities(known).argmax(dim=1) == 2).float().mean() > 0.9


def test_corrections_alone_do_no_harm_even_if_they_all_name_one_class():
    truth, plain = satellite()[1], answers().label
    mistakes = truth[plain != truth].sample(frac=1, random_state=0)
    for known in (mistakes[:20], mistakes[mistakes == mistakes.mode()[0]][:6]):
        table = answers(known=known)
        assert (table.label == truth)[~table.known].sum() >= (plain == truth).sum()


def test_none_of_these_teaches_no_class_and_reaches_its_look_alikes():
    bank, truth = satellite()
    is_stray = truth == bank.class_names[1]
    table = answers(known=dict.fromkeys(truth.index[is_stray][:4], "None of these"))
    is_none = table.label == NONE_OF_THESE
    assert is_none[is_stray & ~table.known].mean() > 0.5 and is_none[~is_stray].mean() < 0.05


@pytest.mark.parametrize("images", [1, 2, 7])
def test_a_tiny_folder_can_be_asked_about_to_its_end(images, any_machine):
    bank, truth = satellite()[0].take(range(images)), satellite()[1]
    assert predict_bank(bank, ask=10).ask.count() == images
    table = predict_bank(bank, known=truth[:images], ask=10, top=3)
    assert table.known.all() and table.ask.isna().all() and (table.confidence == 1).all()


@pytest.mark.parametrize(
    "content",
    [
        "path,label\na/2.jpg,sea lion\n-c d.png,=dog\nb/1.jpg,none of these\n",
        "\ufeffMy labels\r\n\r\nClass;File\r\nSea_Lion;a\\2.JPG\r\n;\r\n'=dog;'-c d.png\r\n"
        "NONE OF THESE;C:\\photos\\b\\1.jpg\r\n;a/1.jpg\r\n",
        "a/2.jpg\tsea lion\na/2.jpg\tsea lion\n-c d.png\t=dog\nb/1.jpg\tnone of these",
    ],
)
def test_a_table_is_read_however_it_was_saved(content, tmp_path):
    (tmp_path / "known.csv").write_bytes(content.encode())
    found = read_known(tmp_path / "known.csv", PATHS, NAMES)
    assert found == ({"a/2.jpg": 1, "-c d.png": 2, "b/1.jpg": 3}, False)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("path,label\nx.jpg,cat\ny.jpg,cat\na/1.jpg,cat", "x.jpg, y.jpg, which is not one image"),
        ("path,label\nx.jpg,cat", "names none of these images.*x.jpg"),
        ("path,label\na/2.jpg,cat\n1.jpg,cat", "names 1.jpg"),
        ("path,label\na/1.jpg,cta", "'cta', which is none of the classes"),
        ("path,label\na/1.jpg,cat\nA/1.jpg,sea lion", "a/1.jpg both 'cat' and 'sea lion'"),
        ("path,label,mine\na/1.jpg,cat,sea lion", "labels in label, mine"),
        ("path\na/1.jpg", "has no labels"),
        ("path,label,known\na/1.jpg,cat,perhaps", "`known` has perhaps"),
        ("path,label,confidence\na/1.jpg,cat,0.5", "not in this machine's cache"),
    ],
)
def test_what_does_not_fit_is_refused_by_name(content, message, tmp_path):
    (tmp_path / "known.csv").write_text(content)
    with pytest.raises(TTAError, match=message):
        read_known(tmp_path / "known.csv", PATHS, NAMES)


def test_bad_arguments_are_refused():
    for given, message in [
        ({"known": ["row 1"]}, "a file or a dict"),
        ({"known": {"row x": "a"}}, "row x"),
        ({"ask": -1}, "ask must be"),
        ({"ask": 3, "method": "tda"}, "Leave out the method tda"),
    ]:
        with pytest.raises(TTAError, match=message):
            answers(**given)


def test_rounds_on_a_folder_count_only_what_was_checked_and_encode_nothing_again(
    tta, refused, clip_folder, monkeypatch, tmp_path
):
    pets, encoded, make = class_folders(tmp_path / "pets", each=5), [], classifier.make_engine
    monkeypatch.setattr(
        classifier, "make_engine", lambda *a: lambda x: encoded.append(len(x)) or make(*a)(x)
    )
    monkeypatch.chdir(tmp_path)
    predict = ["predict", pets, "--classes", "cat,dog,=eel", "--backbone", clip_folder]
    assert tta(*predict, "--top", 2, "--out", "0.csv")[0] == 0
    copy = pd.read_csv("0.csv")
    copy.loc[3, "label"] = other = "dog" if copy.label[3] == "cat" else "cat"
    copy.round(2).sort_values("confidence").to_csv("mine.csv", sep=";", decimal=",", index=False)
    mine = Path("mine.csv").read_bytes()
    assert "never written" in refused(*predict, "--known", "mine.csv", "--out", "mine.csv")
    output = tta(*predict, "--known", "mine.csv", "--ask", 3, "--out", "1.csv")[1]
    first = pd.read_csv("1.csv")
    assert first.label[first.known].to_dict() == {3: other} and "given 1 of your labels" in output

    confirmed, changed, ignored = first.ask.dropna().index
    first.loc[confirmed, "known"], first.loc[changed, "label"] = True, NONE_OF_THESE
    first.to_csv("1.csv", index=False)
    picture(99).save(pets / "new.png")
    errors = tta(*predict, "--known", "1.csv", "--out", "2.csv")[2]
    second = pd.read_csv("2.csv").query("known")
    assert sorted(second.path) == sorted(first.path[[3, confirmed, changed]])
    assert f"{first.path[ignored]} were asked about" in errors
    assert sum(encoded) == 15 + 1 and Path("mine.csv").read_bytes() == mine

    table = predict_folder(pets, ["a", "b"], known={"new.png": "b"}, backbone=str(clip_folder))
    assert table.query("known").label.tolist() == ["b"] and sum(encoded) == 16


def test_without_the_original_only_confirmed_rows_count(tmp_path):
    (file := tmp_path / "known.csv").write_text(
        "path,label,confidence,known\na/1.jpg,cat,0.5,yes\na/2.jpg,cat,0.5,"
    )
    with pytest.warns(TTAWarning, match="only those 1 count"):
        assert read_known(file, PATHS, NAMES).labels == {"a/1.jpg": 0}


def test_evaluate_sees_every_image_and_scores_the_labelled(tta, tmp_path):
    bank, truth = satellite()
    truth[::7].rename_axis("path").rename("label").to_csv(file := tmp_path / "known.csv")
    command = ["evaluate", VALIDATION, "--methods", "collection", "--out", tmp_path / "out"]
    assert "only if the labelled images were drawn at random" in tta(*command, "--known", file)[1]
    (row,) = pd.read_csv(tmp_path / "out/results.csv").itertuples()
    right = compare(bank, "collection").correct("collection")[0, ::7]
    assert (row.images, row.accuracy) == (len(right), pytest.approx(100 * right.mean(), abs=0.01))
    assert row.ci_low < row.accuracy < row.ci_high and row.dataset.endswith("(labelled rows)")


def test_only_the_random_sample_is_scored_and_never_with_its_own_labels(tmp_path):
    (bank, truth), table = satellite(), answers(ask=20, sample=30)
    asked, sample = (table[name].dropna().sort_values().index for name in ("ask", "sample"))
    assert list(sample) == random_draw(bank.paths)[:30]
    with pytest.raises(TTAError, match="says nothing of the others"):
        with_known(bank, truth[asked])
    assert "accuracy" not in answers(known=truth[asked]).attrs

    rows = asked.union(sample)
    table.loc[rows, "label"], table.loc[rows, "known"] = truth[rows], True
    table.to_csv(file := tmp_path / "checked.csv")
    scored = with_known(bank, file)
    assert set(truth.index[scored.scored]) == set(sample) and len(scored) == len(bank)
    blind = answers(known=truth[asked.difference(sample)]).label
    expected = 100 * (blind == truth)[sample].mean()
    assert answers(known=file).attrs["accuracy"][0] == pytest.approx(expected) != 100


def test_a_bank_with_no_labels_or_classes_can_be_scored(tta, refused, clip_folder, tmp_path):
    flat, bank = class_folders(tmp_path, ["flat"], each=6) / "flat", tmp_path / "bank"
    assert tta("encode", flat, "--views", 1, "--backbone", clip_folder, "--out", bank)[0] == 0
    (file := tmp_path / "k.csv").write_text("001.png,cat\n002.png,dog\n004.png,none of these\n")
    command = [
        "evaluate",
        bank,
        "--methods",
        "collection",
        "--known",
        file,
        "--out",
        tmp_path / "o",
    ]
    assert "no classes" in refused(*command)
    assert tta(*command, "--classes", "cat,dog")[0] == 0
    assert pd.read_csv(tmp_path / "o/results.csv")[["images", "strays"]].values.tolist() == [[2, 1]]


def test_the_labeller_saves_each_click_and_spares_other_files(tiny_clip, tmp_path):
    dataset = load_dataset(class_folders(tmp_path / "pets", ("<b>cat", "=dog"), each=6))
    bank = encode_dataset(dataset, backbone=tiny_clip, recipe=ViewRecipe(1))
    labeller = Labeller(bank, dataset, file := tmp_path / "later/mine.csv", count=2)
    first, second = (card.children[1:-2] for card in labeller.asked.children)
    first[0].click()
    assert "That failed" in labeller.status.value
    file.parent.mkdir()
    for button in (first[0], first[1], second[-1]):
        button.click()
    saved = predict_bank(bank, known=file).query("known").label
    assert sorted(saved) == sorted([first[1].description, NONE_OF_THESE])
    assert [button.button_style for button in first] == ["", "success", ""]
    assert not any("<b>" in card.children[-1].value for card in labeller.changed.children)
    assert "Labels so far: 2" in Labeller(bank, dataset, file).status.value
    with pytest.raises(TTAError, match="says nothing of the others"):
        with_known(bank, file)
    file.write_text("my,own,notes\n")
    second[0].click()
    assert file.read_text() == "my,own,notes\n" and "does not start" in labeller.status.value


@pytest.mark.slow
def test_the_benchmark_times_a_round_and_its_memory(tta, tmp_path):
    command = ["bench", "--only", "labels", "--sizes", 2500, "--repeats", 1, "--out", tmp_path]
    assert tta(*command)[0] == 0
    (row,) = pd.read_csv(tmp_path / "labels.csv").itertuples()
    assert row.images == 2500 and 0 < row.seconds < row.command_seconds and row.peak_MB > 100


def test_the_guide_runs(tta, clip_folder, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    class_folders(tmp_path / "photos", each=60)
    said = []
    for command in commands(text("few-labels.md")):
        status, output, errors = tta(*command, *["--backbone", clip_folder] * ("photos" in command))
        assert status == 0, errors
        said.append(output)
        if command[0] == "predict":  # the person checks what was marked
            table = pd.read_csv(command[-1])
            marked = table.filter(["ask", "sample"]).notna().any(axis=1)
            table.loc[marked, "label"] = table.path.str.partition("/")[0]
            table.assign(known=table.known | marked).to_csv(command[-1], index=False)
    assert "given 10 of" in said[1] and "given 20 of" in said[2]
    assert "random sample of 10" in said[3] and "photos (random sample): 10" in said[-1]


def test_the_guides_figures_are_the_recorded_ones_and_of_todays_code():
    recorded = pd.read_csv(ROOT / "outputs/ours/few_labels.csv")
    rows = [" | ".join(map(cell, each.iloc)) for _, each in recorded.groupby(["method", "labels"])]
    assert sum(row in text("few-labels.md") for row in rows) == 6
    bank, known = load_bank("sample:clip-stream"), {}
    truth = pd.Series([bank.class_names[label] for label in bank.labels])
    for _ in range(3):
        table = predict_bank(bank, known=known, ask=10)
        known |= dict(zip(table.path[asked := table.ask.notna()], truth[asked], strict=True))
    now = 100 * (table.label == truth)[~table.known].mean()
    then = recorded.query("method == 'few-labels, asked' and labels == 20").accuracy.iloc[0]
    assert now == pytest.approx(then, abs=0.3)
