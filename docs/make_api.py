"""Writes api.md from the docstrings. A test fails while the page is out of date."""

import inspect
import textwrap
from functools import cached_property
from pathlib import Path

import tnbayes as tb
from tnbayes.distributions import Predictive
from tnbayes.fitting import History

PAGE = Path(__file__).with_name("api.md")


def entry(name, thing, level):
    """A heading, and the signature and docstring as plain text."""
    text = inspect.cleandoc(thing.__doc__ or "")
    if callable(thing):
        shown = [
            p.replace(annotation=p.empty) for p in inspect.signature(thing).parameters.values() if p.name != "self"
        ]
        text = f"{textwrap.fill(f'{name}{inspect.Signature(shown)}', 120, subsequent_indent='    ')}\n\n{text}"
    return f"{'#' * level} {name}\n\n```text\n{text.strip()}\n```\n"


def members(cls):
    """The documented methods and properties that tnbayes defines."""
    for name in sorted(name for name in dir(cls) if not name.startswith("_")):
        owner = next(base for base in cls.__mro__ if name in vars(base))
        member = vars(owner)[name]
        if owner.__module__.startswith("tnbayes") and "sklearn" not in type(member).__module__:
            is_own = inspect.isfunction(member) and member.__module__.startswith("tnbayes")
            if (is_own or isinstance(member, property | cached_property)) and member.__doc__:
                yield name, member


def page():
    parts, places = ["# Reference\n\n`python docs/make_api.py` writes this page from the docstrings.\n"], {}
    plugins = {"tnbayes.features": "FeatureMap", "tnbayes.likelihoods": "Likelihood", "tnbayes.inference": "Inference"}
    modules = tb, tb.features, tb.likelihoods, tb.inference, tb.plot
    groups = {module.__name__: {name: getattr(module, name) for name in module.__all__} for module in modules}
    for title, things in (groups | {"Results": {"History": History, "Predictive": Predictive}}).items():
        parts.append(f"## {title}\n")
        for name, thing in things.items():
            if inspect.ismodule(thing):
                continue
            parts.append(entry(name, thing, 3))
            shared = []
            is_plugin = name != plugins.get(title, name)
            for method, member in members(thing) if inspect.isclass(thing) and not is_plugin else ():
                if member in places:
                    shared.append(f"[`{method}`](#{places[member]})")
                else:
                    places[member] = f"{name}{method}".lower()
                    parts.append(entry(f"{name}.{method}", member, 4))
            parts += [f"Also: {', '.join(shared)}.\n"] if shared else []
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
