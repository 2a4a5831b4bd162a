def test_undo_and_rollback_do_not_restore_rows_that_a_looser_rule_masked(project, rule):
    project.loads("id,plan\n1,gold\n")
    masked = rule(columns={"plan": "keep"})
    downstream = project.other("q")
    downstream.declare(source={"type": "query", "sql": "select * from m"})
    masked.refreshes()
    downstream.refreshes()
    assert masked.dataset.backup("loose").ok

    rule(columns={"plan": "redact"}).refreshes()
    downstream.refreshes()
    for report in (masked.dataset.undo(), masked.dataset.rollback("loose"), downstream.dataset.undo()):
        assert "masked by other settings" in report.errors[0].message
    assert masked.rows() == downstream.rows() == [(1, "***")]

    project.loads({"b.csv": "id,plan\n2,free\n"})
    masked.refreshes()
    assert masked.dataset.undo().table_rows == 1
