package integration_test

import (
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/lateack/lateack/internal/tools/testenv"
)

func TestCLICastBeforeAnyConsumer(t *testing.T) {
	r := cliNew(t)
	const amount = `{"amount":340282366920938463463374607431768211455}`
	data := r.write("data.json", "\ufeff"+amount+"\r\n")
	id := strings.TrimSpace(r.do("publisher cast --method echo --key k --group g", "@"+data))
	r.awaitReady(1)
	r.serve()
	r.await(1, "done")
	c := r.show(id)
	cliEqual(t, "the cast", c.Key+" "+c.Group+" "+string(c.Result), "k g "+amount)
}

func TestCLIDataMustBeJSONUnlessRaw(t *testing.T) {
	r := cliNew(t)
	cliWant(t, r.command("publisher cast", "{to: ana}").Run(), 2, "not JSON", "--raw")
	cliWant(t, r.command("publisher cast", "@-").Stdin(`"`+strings.Repeat("x", 4<<20)+`"`).Run(), 2, "limit is 4194304")
	cliWant(t, r.command("publisher cast --raw @-").Stdin("\xff\xfe\x00raw").Run(), 0)
	r.awaitReady(1)
	got, _, err := r.Channel().Get(r.queue, true)
	cliEqual(t, "error", err, nil)
	cliEqual(t, "body", string(got.Body), "\xff\xfe\x00raw")
}

func TestCLIFileStopsAtABadLineAndRerunsSafely(t *testing.T) {
	t.Parallel()
	for name, bad := range map[string]string{
		"broken JSON":   `{"data": `,
		"an array":      `[`,
		"unknown field": `{"metod": "echo"}`,
		"over a limit":  `{"key": "` + strings.Repeat("k", 256) + `"}`,
	} {
		t.Run(name, func(t *testing.T) {
			r := cliNew(t)
			const before, after = "{\"data\": 1}\n\n{\"data\": 1}\n{\"id\": \"own\"}\n", "{\"data\": 2}\n"
			first := r.command("publisher cast --method echo --file", r.write("casts.jsonl", before+bad+"\n"+after)).Run()
			cliWant(t, first, 1, "casts.jsonl, line 5: ", "3 casts confirmed", "Nothing after line 4 was sent")
			batch := regexp.MustCompile(`--batch (\w+)`).FindStringSubmatch(first.Stderr)[1]
			cliEqual(t, "ids", first.Stdout, fmt.Sprintf("%s-1\n%[1]s-2\nown\n", batch))
			r.awaitReady(3)

			mended, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(before+after, "\n", "\r\n"))
			ids := r.do("publisher cast --method echo --batch", batch, "--file", r.write("casts.jsonl", mended))
			cliEqual(t, "ids of the rerun", ids, first.Stdout+batch+"-4\n")
			r.awaitReady(7)
			r.serve()
			r.awaitReady(0)
			r.await(4, "done")
			cliEqual(t, "casts", strings.Count(r.do("consumer list --json"), "\n"), 4)
		})
	}
}

func TestCLIFileIsLargerThanItsBuffers(t *testing.T) {
	r := cliNew(t)
	large := `{"data": "` + strings.Repeat("x", 3<<20) + "\"}\n"
	file := r.write("casts.jsonl", strings.Repeat("{}\n", 2500)+strings.Repeat(large, 6))
	receipts := cliJSON[struct {
		ID   string
		Line int
	}](t, r.do("publisher cast --json --batch b --file", file))
	cliEqual(t, "receipts", len(receipts), 2506)
	for i, got := range receipts {
		cliEqual(t, "receipt", fmt.Sprint(got), fmt.Sprintf("{b-%d %[1]d}", i+1))
	}
	r.awaitReady(2506)
}

// cliStream starts a publisher on a pipe, and returns once its first cast, b-1, is confirmed.
func cliStream(r *cliRig, args ...string) (*testenv.Process, io.WriteCloser) {
	publisher := r.command("publisher cast --batch b --file -", args...)
	stdin, err := publisher.Cmd.StdinPipe()
	cliEqual(r.t, "error", err, nil)
	publisher.Start()
	fmt.Fprintln(stdin, "{}")
	cliAwaitText(r.t, publisher.Stdout, "b-1\n")
	return publisher, stdin
}

func TestCLISlowInputHoldsNothingBack(t *testing.T) {
	r := cliNew(t)
	publisher, stdin := cliStream(r)
	fmt.Fprint(stdin, "{}\r\n{\"data\": ")
	cliAwaitText(t, publisher.Stdout, "b-2\n")
	r.awaitReady(2)
	publisher.Signal(os.Interrupt)
	cliEqual(t, "exit status", publisher.Wait(), 1)
	cliAwaitText(t, publisher.Stderr, "2 casts confirmed")
}

func TestCLIUnconfirmedCastsAreNotPrinted(t *testing.T) {
	r := cliNew(t)
	proxy := testenv.Proxy(t, r.AMQPURL)
	r.AMQPURL = proxy.URL()
	publisher, stdin := cliStream(r, "--timeout", "5s")
	proxy.BlackHole()
	fmt.Fprintln(stdin, "{}")
	cliWant(t, testenv.Result{Code: publisher.Wait(), Stderr: publisher.Stderr()}, 1, "line 2: ", "did not confirm 1 cast", `--batch "b"`)
	cliEqual(t, "ids", publisher.Stdout(), "b-1\n")

	single := r.command("publisher cast --id one --timeout 300ms {}").Run()
	cliWant(t, single, 1, "did not confirm", `--id "one"`)
	cliEqual(t, "ids", single.Stdout, "")
}

func TestCLICall(t *testing.T) {
	r := cliNew(t)
	r.serve()
	cliEqual(t, "result", r.do("publisher call --method echo", `{"a": [1, 2]}`), "{\"a\":[1,2]}\n")
	cliWant(t, r.command("publisher call --method fragile --json {}").Run(), 1, `"state":"dead","stage":"break"`, "broke")
	cliWant(t, r.command("publisher call --method echo --delay 1h --deadline 500ms {}").Run(), 1, "failed", "deadline")

	cliWant(t, r.command("publisher call --method gated --id slow --timeout 300ms {}").Run(), 1, `--id "slow"`)
	r.write("open", "")
	cliWant(t, r.command("publisher call --method gated --id slow --json {}").Run(), 0, `"id":"slow","state":"done"`)
	cliEqual(t, "runs of the gate", strings.Count(r.runs(), "gate"), 1)
}
