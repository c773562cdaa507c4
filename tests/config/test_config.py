import pytest
import yaml

from distrec import InputError
from distrec.config import load_config, to_yaml

SMALLEST = "data: {train: log.parquet, label: y}\nuser: {id: u}\nitem: {id: i}\noutput: run\n"


@pytest.fixture
def load(tmp_path):
    def load(text=SMALLEST, *overrides, encoding="utf-8"):
        (tmp_path / "config.yaml").write_text(text, encoding)
        return load_config(tmp_path / "config.yaml", overrides)

    return load


def test_overrides_are_typed_and_make_missing_sections(load):
    config = load(SMALLEST, "cluster.workers=2", "train.l2=1e-4", "model.hidden=[8, 4]", "data.test=none")
    assert (config.cluster.workers, config.train.l2, config.model.hidden) == (2, 1e-4, [8, 4])
    assert (config.data.test, config.data.valid) == ("none", None)


def test_a_written_config_reads_back_the_same(load):
    config = load(
        SMALLEST, 'user.features={"null": category, tag: {kind: set, separator: ","}}', "cluster={}"
    )
    assert load(to_yaml(config)) == config
    assert yaml.safe_load(to_yaml(config))["sampling"]["strategy"] == "adaptive"


def test_column_names_that_look_like_other_types_stay_text(load):
    config = load(SMALLEST + "context: {features: {on: category, 007: number, 1.10: number}}")
    assert list(config.features) == ["on", "007", "1.10"]


def test_an_override_does_not_leak_through_an_anchor(load):
    config = load(
        SMALLEST + "context: {features: {a: &x {kind: set}, b: *x}}", "context.features.a.min_count=9"
    )
    assert config.features["a"].min_count == 9 != config.features["b"].min_count


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_saved_by_notepad_is_the_same(load, encoding):
    assert load(SMALLEST.replace("\n", "\r\n"), encoding=encoding) == load()


@pytest.mark.parametrize(
    ("text", "override", "message"),
    [
        (SMALLEST, "train.epoch=3", "train: unknown key 'epoch'. Did you mean 'epochs'?"),
        (SMALLEST, "modle.dim=3", "Did you mean 'model'?"),
        (SMALLEST, "model.dropout=1.5", "model.dropout: Input should be less than 1"),
        (SMALLEST, "train.epochs=many", "train.epochs: Input should be a valid integer"),
        (SMALLEST, "user.features.age=numeric", "user.features.age.kind"),
        (SMALLEST, "user.features.y=category", "column 'y' is named twice"),
        (SMALLEST, "crosses=[[u, j]]", "'j' is neither a feature nor an ID"),
        (SMALLEST, "epochs", "Expected key=value"),
        (SMALLEST, "output.x=1", "has no keys"),
        (SMALLEST, "output=", "output is required"),
        (SMALLEST + "user: {id: v}\n", "task=click", "line 5: not valid YAML: key 'user' is given twice"),
        ("data: [1,\n", "task=click", "not valid YAML"),
        (SMALLEST, "train.epochs=!!int many", "does not fit its !! tag"),
        (SMALLEST + "train:\u00a0\n  epochs: 3", "task=click", "no-break spaces"),
        ("", "task=click", "is not a config"),
        ("[" * 5000, "task=click", "nested too deeply"),
    ],
    ids=lambda value: value[-24:],
)
def test_mistakes_are_named(load, text, override, message):
    with pytest.raises(InputError) as caught:
        load(text, override)
    assert message in str(caught.value)


def test_a_tab_is_named_with_a_hint(tmp_path):
    (tmp_path / "config.yaml").write_text(SMALLEST + "train:\n\tepochs: 3\n")
    with pytest.raises(InputError, match=r"line 6.*Indent with spaces"):
        load_config(tmp_path / "config.yaml")


def nested_aliases(member):
    levels = [f"&a{level} " + member.format(", ".join([f"*a{level - 1}"] * 9)) for level in range(1, 12)]
    return f"[&a0 {{x: y}}, {', '.join(levels)}]"


@pytest.mark.parametrize(
    "value", [nested_aliases("[{}]"), nested_aliases("{{<<: [{}]}}")], ids=["list", "merge"]
)
def test_aliases_that_stand_for_billions_of_values_are_refused(load, value):
    for arguments in ([f"{SMALLEST}crosses: {value}"], [SMALLEST, f"crosses={value}"]):
        with pytest.raises(InputError, match="far too many values"):
            load(*arguments)


def test_a_mapping_with_such_aliases_or_with_itself_in_it_is_refused(load):
    with pytest.raises(InputError, match="far too many values"):
        load_config(yaml.safe_load(f"{SMALLEST}crosses: {nested_aliases('[{}]')}"))
    with pytest.raises(InputError, match="holds itself"):
        load(f"{SMALLEST}crosses: &a [*a]")


def test_ordinary_anchors_and_merges_work_for_thousands_of_features(load):
    features = "a: &a {kind: set, min_count: 2}, b: &b {<<: *a, min_count: 3}, c: {<<: *b, max_length: 9}"
    more = "".join(f", f{number}: *b" for number in range(3000))
    config = load(f"{SMALLEST}context: {{features: {{{features}{more}}}}}")
    assert (config.features["c"].min_count, config.features["c"].max_length) == (3, 9)
    assert config.features["f2999"] == config.features["b"]
