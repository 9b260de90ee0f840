package servers

import (
	"errors"
	"fmt"
	"io"
	"os/exec"
	"strconv"
	"syscall"
)

// janitorScript reads the server's current process id, a line at each change.
// Its input ends when the owner closes it or dies, and then it cleans up.
//
// A killed Postgres leaves a shared memory segment, named in postmaster.pid.
const janitorScript = `
dir=$1 signal=$2 pid=
while read -r line; do pid=$line; done
if [ -n "$pid" ]; then
	kill "-$signal" "-$pid"
	for _ in 1 2 3 4 5 6 7 8 9 10; do kill -0 "$pid" || break; sleep 1; done
fi
segment=$(awk 'NR == 7 { print $2 }' "$dir/data/postmaster.pid")
[ -z "$segment" ] || ipcrm -m "$segment"
rm -rf "$dir" || { sleep 1; rm -rf "$dir"; }
`

// A janitor is a shell process that outlives its owner just long enough to end
// a server and remove its folder.
type janitor struct {
	cmd   *exec.Cmd
	input io.WriteCloser
}

func startJanitor(dir string, abort syscall.Signal) (*janitor, error) {
	cmd := exec.Command("sh", "-c", janitorScript, "lateack-janitor", dir, strconv.Itoa(int(abort)))
	Detach(cmd)
	input, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, fmt.Errorf("private servers need a POSIX shell: %w", err)
	}
	return &janitor{cmd: cmd, input: input}, nil
}

func (j *janitor) watch(pid int) { fmt.Fprintln(j.input, pid) }

func (j *janitor) forget() { fmt.Fprintln(j.input) }

// Close returns once the folder is gone.
func (j *janitor) Close() error { return errors.Join(j.input.Close(), j.cmd.Wait()) }
