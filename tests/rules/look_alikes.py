from explorer import Session


def assert_blocked_for_one_reason(proto, rule, sentence):
    session = Session(proto)
    assert session.matches(f"rule:{rule}") == []
    (match,) = session.blocked(f"rule:{rule}")
    (reason,) = match.reasons
    assert sentence in reason
