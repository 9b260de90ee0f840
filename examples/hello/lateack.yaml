# Greets someone, then records the greeting. To try it:
#
#   consumer run --config examples/hello/lateack.yaml
#   publisher call --queue hello --method greet '{"name": "Ada"}'
queues:
  - name: hello
    pipelines:
      - method: greet
        stages:
          # A program runs at least once. What it prints is saved as .results.compose.
          - name: compose
            exec: [printf, 'Hello, %s!', {jq: '.data.name // "world"'}]

          # An application would do this in its own migrations. The lock is there
          # because "if not exists" races with itself.
          - name: prepare
            sql:
              query: |
                do $$ begin
                  perform pg_advisory_xact_lock(hashtext('greetings'));
                  create table if not exists greetings (id text, greeting text);
                end $$

          # SQL commits together with the stage, so this row is written exactly once.
          - name: record
            sql:
              query: insert into greetings values ($1, $2)
              args: [.id, .results.compose]
        result: .results.compose
