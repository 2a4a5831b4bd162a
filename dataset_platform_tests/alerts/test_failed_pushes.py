from dataset_platform_tests.alerts.alerting import GOOD, declare


def test_a_failed_push_is_told_once_and_only_a_push_ends_its_incident(owned, mail):
    owned.connect(type="sql", url="sqlite:///later/erp.db")
    declare(owned, sinks={"s": {"connection": "c"}})
    owned.loads(GOOD)
    assert [owned.dataset.push("s").ok for _ in range(2)] == [False, False]
    owned.loads("n\n2\n")
    (alert,) = mail.take()
    assert alert.subject == "d: a push to s failed"
    assert "there is no file later/erp.db" in alert.body
    (owned.root / "later").mkdir()
    assert owned.dataset.push("s").ok
    assert mail.subjects() == ["d recovered: pushes to s work again"]
