"""The Rules tab: each rule's example, where it goes wrong, and what its conditions are for."""

from collections import defaultdict
from dataclasses import replace

from explorer.api.session import Session, review_of
from explorer.challenging.contender import conditions_of
from explorer.challenging.findings import Challenge, Counterexample, Failure, Judgement
from explorer.challenging.hunt import Order
from explorer.errors import ExplorerError
from explorer.graph.region import Region
from explorer.review.evidence import GivenInputs
from explorer.review.index.match import Finding
from explorer.rulebook.catalog import Catalog
from explorer.rulebook.proposer import Proposer
from explorer.views.diagrams import counterexample_pictures
from explorer.views.diagrams.diagram import Diagram
from explorer.views.diagrams.pictures import pattern
from explorer.views.html import rule_diagrams
from explorer.views.widget.action import action
from explorer.views.widget.challenges import Question, is_built_in
from explorer.views.widget.desk import Desk
from explorer.views.widget.tabs.tab import DetourTab


class RulesTab(DetourTab):
    """The question in view. The desk has the answers, since they outlast a visit."""

    name = "rules"
    title = "Rules"

    def __init__(self, desk: Desk) -> None:
        super().__init__(desk)
        self.challenges = desk.challenges
        self._name = ""  # Of the chosen rule, which may have been written anew since.
        self._lesson: Question | None = None
        self._drawn: tuple[object, list[Diagram]] = None, []

    def enter(self, finding: Finding | None) -> None:
        super().enter(finding)
        if finding and not self._name and not self.yours:
            self._name = finding.rule

    @property
    def yours(self) -> list[Proposer]:
        return [rule for rule in self.review.rules if not is_built_in(rule)]

    @property
    def families(self) -> dict[str, list[Proposer]]:
        """Of the built-in rules."""
        families = defaultdict(list)
        for rule in filter(is_built_in, self.review.rules):
            families[rule.about.family].append(rule)
        return families

    @property
    def rule(self) -> Proposer | None:
        """None in a review of nothing but a proposal's changes."""
        return self.review.rules.by_name.get(self._name) or next(
            iter([*self.yours, *self.review.rules]), None
        )

    @property
    def question(self) -> Question:
        assert self.rule
        return self._lesson if self._lesson and self._lesson.rule is self.rule else Question(self.rule)

    @property
    def answer(self) -> Challenge | None:
        return self.challenges.answers.get(self.question) if self.rule else None

    @property
    def counterexample(self) -> Counterexample | None:
        return self.answer.counterexample if self.answer else None

    @property
    def conditions(self) -> list[str]:
        return [condition.sentence for condition in conditions_of(self.rule)] if self.rule else []

    def about(self, rule: Proposer, left_out: int | None = None) -> tuple[Challenge | None, str]:
        """The answer, and else whether the search is running or waiting."""
        question = Question(rule, left_out)
        return self.challenges.answers.get(question), self.challenges.status(question)

    def verdicts(self, rules: list[Proposer]) -> list[Judgement]:
        """Of those that have been challenged."""
        answers = (self.challenges.answers.get(Question(rule)) for rule in rules)
        return [answer.verdict for answer in answers if answer]

    @property
    def can_be_reviewed(self) -> bool:
        """A review runs the rule in this process, so not where the rule may never return."""
        found = self.counterexample
        return found is not None and not found.is_fatal and found.fault is not Failure.LOOPS

    def pictures(self) -> list[Diagram]:
        """Of the counterexample, or else of the rule's example."""
        assert self.rule
        found = self.counterexample
        if not found and not self._is_safe_to_run(self.rule):
            return [pattern(self.rule, "Pattern")]
        if self._drawn[0] is not (found or self.rule):
            drawn = counterexample_pictures.before_and_after(found) if found else rule_diagrams(self.rule)
            self._drawn = found or self.rule, drawn
        return self._drawn[1]

    def _is_safe_to_run(self, rule: Proposer) -> bool:
        """Drawing an example runs the rule in this process, and one that is being written may never return."""
        return is_built_in(rule) or rule.shipped is not None or self.verdicts([rule]) == [Judgement.HOLDS]

    def diagrams(self) -> list[Diagram]:
        return self.pictures() if self.rule and not self.finding else super().diagrams()

    @action
    def choose(self, rule: str) -> None:
        self._name, self._lesson = rule, None

    @action
    def challenge(self) -> None:
        """The rule in view, and then each of its conditions."""
        if self.rule:
            for left_out in (None, *range(len(self.conditions))):
                self.challenges.ask(Question(self.rule, left_out))

    @action
    def challenge_all(self) -> None:
        for rule in [*self.yours, *self.review.rules]:
            self.challenges.ask(Question(rule))

    @action
    def stop(self) -> None:
        self.challenges.stop()

    @action
    def leave_out(self, condition: int) -> None:
        if self.rule and 0 <= condition < len(self.conditions):
            self._lesson = Question(self.rule, condition)
            self.challenges.ask(self._lesson)

    @action
    def leave_out_here(self, sentence: str) -> None:
        """At the blocked match that another tab shows."""
        finding = self.desk.finding
        sentences = [condition.sentence for condition in conditions_of(finding.proposer)] if finding else []
        if finding is None or sentence not in sentences:
            raise ExplorerError("That match is no longer in view; go to it again.")
        region = Region(finding.site.nodes)
        site = region.widened(region.holds_sizes).to_model()
        self.desk.tab = self.name
        self.enter(finding)
        self._name = finding.rule
        self._lesson = Question(finding.proposer, sentences.index(sentence), finding.place)
        self.challenges.ask(self._lesson, site)

    @action
    def open_review(self) -> None:
        if (found := self.counterexample) and self.can_be_reviewed:
            rule = Order(self.question.rule, left_out=self.question.left_out).contender
            session = Session(found.to_proto(), Catalog([rule]))
            review = review_of(session)
            if found.inputs:
                inputs = GivenInputs.read(found.inputs, review.source.skeleton)
                review.history.start_from(replace(review.basis, inputs=inputs))
            self.desk.host.visit(session)

    @action
    def copied(self) -> None:
        """The browser has put the test on the clipboard."""
        when = (
            "until the rule is mended"
            if self.question.left_out is None
            else "if the rule loses that condition"
        )
        self.desk.notice = f"Copied a test that fails {when}. Paste it where the rule is imported."
