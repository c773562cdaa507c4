import re
import runpy

import yaml
from commands import ROOT

from distrec.config import load_config

PAGES = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]


def test_the_config_reference_is_up_to_date():
    page = runpy.run_path(ROOT / "docs/generate_config_reference.py")["page"]()
    assert (ROOT / "docs/config.md").read_text() == page


def test_every_config_in_the_docs_is_valid():
    smallest = {"data": {"train": "x", "label": "y"}, "user": {"id": "u"}, "item": {"id": "i"}, "output": "x"}
    examples = [
        text for page in PAGES for text in re.findall(r"```yaml\n(.*?)```", page.read_text(), re.DOTALL)
    ]
    assert len(examples) > 2
    for example in map(yaml.safe_load, examples):
        merged = {
            key: smallest[key] | it if isinstance(smallest.get(key), dict) else it
            for key, it in example.items()
        }
        load_config(smallest | merged)


def test_links_between_pages_lead_somewhere():
    links = [
        page.parent / it for page in PAGES for it in re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    ]
    assert links
    assert [link for link in links if not link.exists()] == []
