package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/lateack/lateack/broker"
	"github.com/lateack/lateack/internal/tools/servers"
	"github.com/lateack/lateack/ledger"
)

// patience is how long a figure may take to come right.
const patience = time.Minute

// A demo runs the steps of the story. After an error, the remaining steps do nothing.
type demo struct {
	ctx       context.Context
	self      string // this program
	queue     string
	db        *pgxpool.Pool
	ledger    *ledger.Ledger
	broker    *broker.Client
	consumers []*exec.Cmd
	logs      []*bytes.Buffer // of every consumer; to be read once it has ended
	err       error
}

func run(ctx context.Context) (err error) {
	amqpURL, databaseURL := os.Getenv("AMQP_URL"), os.Getenv("DATABASE_URL")
	if amqpURL == "" || databaseURL == "" {
		return errors.New("it needs AMQP_URL and DATABASE_URL; run ./dev demo")
	}
	d := &demo{ctx: ctx, queue: "tips-" + strings.ToLower(rand.Text()[:4])}
	if d.self, err = os.Executable(); err != nil {
		return err
	}
	if d.db, err = pgxpool.New(ctx, databaseURL); err != nil {
		return err
	}
	defer d.db.Close()
	d.ledger, err = ledger.Open(databaseURL)
	if err != nil {
		return err
	}
	defer d.ledger.Close()
	if d.broker, err = broker.New(broker.Config{URL: amqpURL}); err != nil {
		return err
	}
	defer d.broker.Close()
	if _, err := d.db.Exec(ctx, schema); err != nil {
		return fmt.Errorf("creating its tables, for which it needs an empty database: %w", err)
	}

	d.story()

	d.stopConsumers()
	if d.err != nil && ctx.Err() == nil {
		for i, log := range d.logs {
			fmt.Fprintf(os.Stderr, "\nThe log of consumer %d:\n%s", i+1, log)
		}
	}
	return errors.Join(d.err, deleteQueues(amqpURL, d.queue))
}

func (d *demo) say(text string) {
	if d.err == nil {
		fmt.Printf("\n%s\n", text)
	}
}

func (d *demo) process(args ...string) *exec.Cmd {
	cmd := exec.CommandContext(d.ctx, d.self, args...)
	cmd.Env = append(os.Environ(), queueVar+"="+d.queue)
	return cmd
}

// command runs consumer or publisher, and shows what it printed.
func (d *demo) command(stdin string, args ...string) {
	if d.err != nil {
		return
	}
	cmd := d.process(args...)
	cmd.Stdin = strings.NewReader(stdin)
	out, err := cmd.CombinedOutput()
	text := strings.NewReplacer("{", "'{", "}", "}'").Replace(strings.Join(args, " "))
	fmt.Printf("   $ %s\n", text)
	for line := range strings.Lines(string(out)) {
		fmt.Println(strings.TrimRight("     "+line, " \n"))
	}
	if err != nil {
		d.err = fmt.Errorf("%s: %w", text, err)
	}
}

func (d *demo) startConsumers(n int) {
	for ; n > 0 && d.err == nil; n-- {
		cmd, log := d.process("consumer", "run"), &bytes.Buffer{}
		cmd.Stderr = log
		if _, d.err = cmd.StdinPipe(); d.err == nil {
			d.err = cmd.Start()
		}
		if d.err == nil {
			d.consumers, d.logs = append(d.consumers, cmd), append(d.logs, log)
			fmt.Printf("   $ consumer run &    # pid %d\n", cmd.Process.Pid)
		}
	}
}

func (d *demo) killConsumers() {
	if d.err != nil {
		return
	}
	for _, cmd := range d.consumers {
		fmt.Printf("   $ kill -9 %d\n", cmd.Process.Pid)
	}
	d.stopConsumers()
}

func (d *demo) stopConsumers() {
	for _, cmd := range d.consumers {
		_ = cmd.Process.Kill() // fails only if it has ended, which Wait tells
		_ = cmd.Wait()
		if code := cmd.ProcessState.ExitCode(); code > 1 && d.err == nil {
			d.err = fmt.Errorf("a consumer exited with status %d", code)
		}
	}
	d.consumers = nil
}

func (d *demo) setNode(state string) {
	if d.err == nil {
		_, d.err = d.db.Exec(d.ctx, `update node set state = $1`, state)
	}
}

// expect waits until the servers give the figures, and prints what they gave.
func (d *demo) expect(want figures) {
	for giveUp := time.Now().Add(patience); d.err == nil; time.Sleep(50 * time.Millisecond) {
		var got figures
		switch got, d.err = d.read(); {
		case d.err != nil:
		case got == want:
			fmt.Printf("   => %v\n", got)
			return
		case time.Now().After(giveUp), got.check > want.check, got.send > want.send, got.record > want.record:
			d.err = fmt.Errorf("the figures are wrong\n   got:  %v\n   want: %v", got, want)
		}
	}
}

func (d *demo) read() (f figures, err error) {
	if f.ready, err = d.broker.Backlog(d.ctx, d.queue); err != nil {
		return f, err
	}
	for c, err := range d.ledger.List(d.ctx, ledger.Filter{Queue: d.queue}) {
		if err != nil {
			return f, err
		}
		switch c.State {
		case ledger.Running:
			f.running++
		case ledger.Done:
			f.done++
		case ledger.Dead:
			f.dead++
		}
	}
	err = d.db.QueryRow(d.ctx, `
		select * from
			(select count(*) filter (where stage = 'check'), count(*) filter (where stage = 'send'),
				count(*) filter (where stage = 'record') from runs) runs,
			(select count(*) from paid) paid`).
		Scan(&f.check, &f.send, &f.record, &f.paid)
	return f, err
}

// expectEachOnce checks that the totals do not hide one tip paid twice and another never.
func (d *demo) expectEachOnce(want int) {
	if d.err != nil {
		return
	}
	var got int
	d.err = d.db.QueryRow(d.ctx, `
		select count(*) from (
			select from runs join paid using (id) where stage = 'check' group by id having count(*) = 1) once`).Scan(&got)
	if d.err == nil && got != want {
		d.err = fmt.Errorf("%d tips were checked once and paid once, not %d", got, want)
	}
}

// deleteQueues removes the work queue and the others that lateack made for it.
func deleteQueues(url, queue string) error {
	conn, err := servers.DialAMQP(url)
	if err != nil {
		return err
	}
	defer conn.Close()
	ch, err := conn.Channel()
	for suffix := range strings.SplitSeq(",.dead,.retry.125ms,.retry.250ms,.retry.500ms,.retry.1s,.retry.2s,.retry.4s,.retry.8s,.retry.16s", ",") {
		if err == nil {
			_, err = ch.QueueDelete(queue+suffix, false, false, false)
		}
	}
	return err
}
