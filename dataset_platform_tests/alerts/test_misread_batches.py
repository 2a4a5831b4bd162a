from dataset_platform_tests.alerts.alerting import declare


def test_misread_batches_are_announced_once_and_so_is_their_dismissal(owned, mail):
    declare(owned, columns={"v": {"type": "double"}})
    owned.loads({"a.csv": "k,v\na,1.234\n"})
    owned.loads({"b.csv": 'k,v\nb,"2,50"\n'})
    assert mail.subjects() == ["d: earlier batches may be misread"]
    owned.loads({"c.csv": 'k,v\nc,"3,50"\n'})
    assert not mail.subjects()
    owned.dataset.dismiss(misread=True)
    assert mail.subjects() == ["d: the batches in doubt were dismissed"]
