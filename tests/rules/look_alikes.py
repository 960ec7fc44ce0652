from explorer import Session


def assert_blocked_for_one_reason(proto, rule, sentence):
    """A condition that fails at several places of a site is still one reason."""
    name = f"rule:{rule}"
    session = Session(proto, ["all", name])
    assert session.matches(name) == []
    (match,) = session.blocked(name)
    assert match.state == "blocked"
    assert {sentence in reason for reason in match.reasons} == {True}, match.reasons
