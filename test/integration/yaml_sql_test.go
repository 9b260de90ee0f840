package integration_test

import "testing"

func TestYAMLSQLValuesAreExact(t *testing.T) {
	r := yamlNew(t)
	const hostile = `'); drop table x; -- \"{a,b}\\`
	r.consumer(`
- method: m
  stages:
    - name: a
      sql:
        query: |
          select $1::numeric + 1 a, $2::numeric b, $3::text c, $4::jsonb d, $5::jsonb e, $6::text[] f, $7::numeric[] g,
            $8::bool h, $9::int i, $10::timestamptz j, 'NaN'::float8 k, '{}'::int[] l, $11::text m, $12::jsonb[] n
        args: [.data.big, .data.small, .data.text, '.data | {small}', '"12"', '[.data.text, null, "NULL", ""]',
          '[[.data.big, 1], [null, .data.small]]', 'true', 'null', '"2030-01-31T13:00:00.5+01:00"', '${VALUE}', '[[1], "a"]']
      output: .response.rows[0]`).Setenv("VALUE", `" | halt, "`).Start()
	r.cast("c", "m", `{"big": 340282366920938463463374607431768211455, "small": 0.10000000000000000001, "text": "`+hostile+`"}`)
	r.wantResult("c", `{"a": 340282366920938463463374607431768211456, "b": 0.10000000000000000001, "c": "`+hostile+`",
		"d": {"small": 0.10000000000000000001}, "e": "12", "f": ["`+hostile+`", null, "NULL", ""],
		"g": [[340282366920938463463374607431768211455, 1], [null, 0.10000000000000000001]],
		"h": true, "i": null, "j": "2030-01-31T12:00:00.5Z", "k": "NaN", "l": [], "m": "\" | halt, \"", "n": [[1], "a"]}`)
}

func TestYAMLSQLOutcomes(t *testing.T) {
	r := yamlNew(t)
	r.sql(`create table t (n int primary key); insert into t values (1)`)
	r.consumer(`
- method: insert
  retry: {attempts: 2, initial: 1ms}
  stages:
    - name: a
      sql: {query: insert into t values ($1), args: [.data]}
      output: .response.count
      outcomes:
        - {if: '.response.error.code == "23505"', then: next, output: .response.error.constraint}
        - {if: '.id == "undone"', then: fail}
- method: endless
  stages: [{name: a, sql: {query: 'select generate_series(1, 1e12::bigint), repeat(''x'', 1000)'}}]
- method: slow
  stages: [{name: a, timeout: 100ms, retry: {attempts: 1}, sql: {query: select pg_sleep(600)}}]
- method: miscounted
  stages: [{name: a, sql: {query: select $1::int}}]`).Start()
	r.cast("new", "insert", `2`)
	r.cast("repeat", "insert", `1`)
	r.cast("undone", "insert", `3`)
	r.cast("wrong", "insert", `"three"`)
	for _, method := range []string{"endless", "slow", "miscounted"} {
		r.cast(method, method, `{}`)
	}
	r.wantResult("new", `1`)
	r.wantResult("repeat", `"t_pkey"`)
	r.wantFailure("undone", "failed", "outcome 2 matched: INSERT 0 1")
	r.wantFailure("wrong", "dead", "SQLSTATE 22P02")
	r.wantFailure("endless", "dead", "over the limit of 4194304 bytes")
	r.wantFailure("slow", "dead", "time")
	r.wantFailure("miscounted", "dead", "takes 1 arguments, but args has 0")
	r.wantRow(`select string_agg(n::text, ',' order by n) from t`, "1,2")
}
