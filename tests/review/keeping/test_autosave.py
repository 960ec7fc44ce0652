from explorer import Session
from explorer.api.session import review_of
from explorer.review.keeping import autosave, recipe
from tests.helpers import chain


def test_only_the_latest_explorers_keep_their_files(tmp_path, monkeypatch):
    monkeypatch.setenv("JUPYTER_DATA_DIR", str(tmp_path))
    monkeypatch.setattr(autosave, "KEPT", 2)
    paths = []
    for _ in range(3):
        session = Session(chain(20))
        keeper = autosave.Autosave(review_of(session))
        session.accept(session.matches()[0])
        keeper.save()
        paths.append(keeper.path)
    assert sorted(paths[0].parent.iterdir()) == paths[1:]
    assert len(recipe.load(paths[2]).decisions) == 1
