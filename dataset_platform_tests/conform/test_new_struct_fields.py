def test_a_struct_gains_a_field_that_has_had_only_nulls(project):
    project.loads({"a.jsonl": '{"id":1,"o":{"k":1}}\n{"id":2,"o":null}\n'})
    project.loads({"b.jsonl": '{"id":3,"o":{"k":3,"z":null}}\n'})
    assert project.rows() == [(1, {"k": 1, "z": None}), (2, None), (3, {"k": 3, "z": None})]
