package servers

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
)

// volumeScript mounts a tmpfs on the folder $1, and then obeys a command a line.
// It answers each with an empty line, and ends at the first failure.
//
// Filling shrinks the tmpfs to a little over what it holds, so that the ballast takes little memory.
const volumeScript = `
set -e
dir=$1
resize() { mount --options-mode ignore -o "remount,size=$1" "$dir"; }
trap 'umount -l "$dir" || true; rmdir "$dir"' EXIT
mount -t tmpfs -o size=50%,mode=700 tmpfs "$dir"
mkdir "$dir/files"
echo
while read -r command; do
	case $command in
	fill)
		resize "$(df -Pk "$dir" | awk 'NR == 2 { print $3 + 8192 }')k"
		cat /dev/zero >>"$dir/ballast" 2>/dev/null || true ;;
	free)
		rm -f "$dir/ballast"
		resize 50% ;;
	esac
	echo
done
`

// ErrCannotMount means that this system does not let an ordinary user mount a [Volume].
var ErrCannotMount = errors.New("cannot mount a tmpfs, which takes Linux, unshare and unprivileged user namespaces")

// Volume is a file system in memory that can really run out of space. It is mounted
// in the private namespace of a helper process, so it needs no privileges, and
// goes away with the process that asked for it.
type Volume struct {
	// Path is an empty folder on the volume, owned by the account that runs Postgres.
	Path string

	helper   *exec.Cmd
	commands io.WriteCloser
	answers  *bufio.Scanner
	stderr   bytes.Buffer
}

// MountVolume returns an empty volume, or an error that may be [ErrCannotMount].
func MountVolume() (*Volume, error) {
	dir, err := os.MkdirTemp("", "lateack-volume-")
	if err != nil {
		return nil, err
	}
	v := &Volume{}
	if err := v.startHelper(dir); err != nil {
		_ = os.Remove(dir) // the helper may have removed it
		return nil, fmt.Errorf("%w: %w", ErrCannotMount, err)
	}
	// Processes of the same account reach the helper's mounts through its root.
	v.Path = fmt.Sprintf("/proc/%d/root%s/files", v.helper.Process.Pid, dir)
	return v, nil
}

func (v *Volume) startHelper(dir string) error {
	account, err := unprivileged(dir)
	if err != nil {
		return err
	}
	v.helper = commandAs(account, "unshare", "--map-root-user", "--mount", "sh", "-c", volumeScript, "lateack-volume", dir)()
	v.helper.Dir = "/"
	v.helper.Stderr = &v.stderr
	Detach(v.helper)
	v.commands, err = v.helper.StdinPipe()
	if err != nil {
		return err
	}
	answers, err := v.helper.StdoutPipe()
	if err != nil {
		return err
	}
	v.answers = bufio.NewScanner(answers)
	if err := v.helper.Start(); err != nil {
		return err
	}
	return v.awaitAnswer()
}

// Fill takes all the free space. Files can still be overwritten, but cannot grow.
func (v *Volume) Fill() error { return v.ask("fill") }

// Free undoes [Volume.Fill].
func (v *Volume) Free() error { return v.ask("free") }

// Close unmounts the volume. Its files are lost.
func (v *Volume) Close() error {
	if v.helper.ProcessState != nil { // it has failed, and that was reported
		return nil
	}
	return errors.Join(v.commands.Close(), v.helper.Wait())
}

func (v *Volume) ask(command string) error {
	if _, err := fmt.Fprintln(v.commands, command); err != nil {
		return err
	}
	return v.awaitAnswer()
}

func (v *Volume) awaitAnswer() error {
	if v.answers.Scan() {
		return nil
	}
	_ = v.helper.Wait() // the status is read from ProcessState
	return fmt.Errorf("the volume's helper ended (%v): %s", v.helper.ProcessState, bytes.TrimSpace(v.stderr.Bytes()))
}
