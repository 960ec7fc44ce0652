"""Using the widget without a browser, through the buttons and forms that are on its screen."""

import json
from dataclasses import dataclass, field
from html.parser import HTMLParser


@dataclass
class Control:
    """A button, with the action that it sends."""

    act: str
    fields: dict
    label: str = ""
    text: str = ""
    form: dict = field(default_factory=dict)


class Shown(HTMLParser):
    """The text and the enabled controls of some HTML. A form is a control too, as Enter sends it."""

    def __init__(self, html):
        super().__init__()
        self.controls, self.words = [], []
        self.form = self.button = self.select = None
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        has = dict(attributes)
        if tag == "form":
            self.form = Control(has["data-act"], {})
            self.controls.append(self.form)
        elif tag == "button" and "disabled" not in has:
            if "data-act" in has:
                self.button = Control(has["data-act"], json.loads(has.get("data-with", "{}")))
            elif self.form:
                own = {has["name"]: has["value"]} if "name" in has else {}
                self.button = Control(self.form.act, own, form=self.form.fields)
            else:
                return
            self.button.label = has.get("aria-label", "")
            self.controls.append(self.button)
        elif self.form and tag == "input" and (has.get("type") != "checkbox" or "checked" in has):
            self.form.fields[has["name"]] = has.get("value", "on" if "checked" in has else "")
        elif self.form and tag == "select":
            self.select = has["name"]
        elif self.form and tag == "option" and ("selected" in has or self.select not in self.form.fields):
            self.form.fields[self.select] = has["value"]

    def handle_endtag(self, tag):
        if tag in ("form", "button"):
            setattr(self, tag, None)

    def handle_data(self, data):
        self.words += data.split()
        if self.button:
            self.button.text = " ".join([*self.button.text.split(), *data.split()])


class User:
    def __init__(self, view):
        self.view = view
        self.pressed = set()
        view._driver.show_the_rest(0)  # A large model opens on its diagrams alone.

    def text(self, *areas):
        shown = self.view._areas
        areas = areas or [name for name in shown if name not in ("ahead", "answered")]
        return " ".join(Shown(" ".join(shown[name] for name in areas)).words)

    def controls(self):
        """Those within reach: a dialog covers all but the banner."""
        shown = self.view._areas
        areas = ["dialog", "banner"] if shown["dialog"] else [name for name in shown if name != "ahead"]
        return Shown(" ".join(shown[name] for name in areas)).controls

    def find(self, name):
        """By its label, by its action, or else by the start of its text."""
        controls = self.controls()
        found = [each for each in controls if name in (each.label, each.act)]
        found += [each for each in controls if each.text.startswith(name)]
        assert found, f"No {name!r} among {[each.label or each.text or each.act for each in controls]}"
        return found[0]

    def press(self, control, **typed):
        """Returns the text on screen afterwards."""
        if isinstance(control, str):
            control = self.find(control)
        return self.send(control.act, **(control.form | control.fields | typed))

    def send(self, act, **fields):
        self.pressed.add(act)
        self.view._driver.handle({"act": act, "with": fields})
        assert "unexpected" not in self.text("banner"), (act, fields, self.text("banner"))
        return self.text()

    def wait(self):
        """Until the work in the background is done."""
        self.view._driver.wait()
        assert "unexpected" not in self.text("banner"), self.text("banner")
        return self.text()
