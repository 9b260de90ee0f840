package child

import (
	"errors"
	"os"
	"os/exec"
	"syscall"
	"unsafe"

	"golang.org/x/sys/windows"
)

// A family is a job object, whose processes end when its handle is closed,
// whether by kill or by this process's death.
type family struct {
	job   windows.Handle
	child *os.Process
}

func newFamily(cmd *exec.Cmd) (*family, error) {
	cmd.SysProcAttr = &syscall.SysProcAttr{CreationFlags: windows.CREATE_NEW_PROCESS_GROUP}
	job, err := windows.CreateJobObject(nil, nil)
	if err != nil {
		return nil, err
	}
	var limits windows.JOBOBJECT_EXTENDED_LIMIT_INFORMATION
	limits.BasicLimitInformation.LimitFlags = windows.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE
	if _, err := windows.SetInformationJobObject(job, windows.JobObjectExtendedLimitInformation,
		uintptr(unsafe.Pointer(&limits)), uint32(unsafe.Sizeof(limits))); err != nil {
		return nil, errors.Join(err, windows.CloseHandle(job))
	}
	return &family{job: job}, nil
}

func (f *family) adopt(child *os.Process) (err error) {
	f.child = child
	handleErr := child.WithHandle(func(handle uintptr) {
		err = windows.AssignProcessToJobObject(f.job, windows.Handle(handle))
		if state, _ := windows.WaitForSingleObject(windows.Handle(handle), 0); state == windows.WAIT_OBJECT_0 {
			err = nil // it has already ended
		}
	})
	return errors.Join(handleErr, err)
}

// terminate kills the child, since Windows has no signal that asks a program to end.
func (f *family) terminate() { _ = f.child.Kill() }

// kill ignores its errors, which mean that a process has already gone.
func (f *family) kill() {
	if f.child != nil {
		_ = f.child.Kill()
	}
	_ = windows.CloseHandle(f.job)
}
