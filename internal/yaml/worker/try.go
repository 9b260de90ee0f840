package worker

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/lateack/lateack/internal/yaml/child"
)

// Errors of a try that got no answer.
var (
	// ErrCrashed means that the try's process died while it was running.
	ErrCrashed = errors.New("its worker died")
	// ErrInterrupted means that the try never started, or that we ended its process for another reason.
	ErrInterrupted = errors.New("it has no worker just now")
	// ErrTimeout means that the try was stopped for taking too long.
	ErrTimeout = errors.New("timed out")
)

// A try waits for a connection, and then for its answer.
type try struct {
	number      int64
	request     *Request
	assigned    chan *connection
	answered    chan Answer
	checkpoints chan Answer
	// printed is guarded by the mutex of its process's output.
	printed child.Tail
}

// offerCheckpoint reports whether there is such a try, and it has no other checkpoint waiting.
func (t *try) offerCheckpoint(checkpoint Answer) bool {
	if t == nil {
		return false
	}
	select {
	case t.checkpoints <- checkpoint:
		return true
	default:
		return false
	}
}

// workerWait is how long a try keeps its slot while no process has its function. That
// covers a restart. After it, the cast is better off with another consumer.
const workerWait = 2 * time.Second

// Run has a process run one try, once one has room, and returns its answer. timeout, if
// positive, counts from then. Whatever Run returns, the try is no longer running.
func (p *Pool) Run(ctx context.Context, request *Request, timeout time.Duration) (Answer, error) {
	t := &try{request: request, assigned: make(chan *connection, 1), answered: make(chan Answer, 1), checkpoints: make(chan Answer, 1)}
	c, err := p.awaitRoom(ctx, t)
	if err != nil {
		return Answer{}, err
	}
	if timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, timeout, fmt.Errorf("%w after %v", ErrTimeout, timeout))
		defer cancel()
	}
	out := &outgoing{conn: c.conn}
	line := tryLine(t.number, request)
	if c.hello.Concurrency == 1 && len(line) <= fitsInSocket {
		_, _ = c.conn.Write(line) // the process is idle until it has this. If the connection is lost, its reader ends the process
	} else {
		out.send(line)
	}
	for {
		select {
		case answer := <-t.answered:
			return answer, nil
		case <-c.process.gone:
			return t.lateAnswerOr(c.process.errorFor(t))
		case <-ctx.Done():
			out.send(stopLine(t.number))
			return p.awaitStop(t, c, context.Cause(ctx))
		case checkpoint := <-t.checkpoints:
			if err := request.Checkpoint(checkpoint); err != nil {
				out.send(stopLine(t.number))
				_, _ = p.awaitStop(t, c, err) // whatever it answers, its work cannot be saved
				return Answer{}, err
			}
			out.send(savedLine(t.number))
		}
	}
}

// fitsInSocket is how much can be written to a connection with no other try, even if its process is frozen.
const fitsInSocket = 4 << 10

// outgoing writes a try's lines in order. A frozen process would block the writes, so they are left to end with it.
type outgoing struct {
	conn     net.Conn
	lastSent chan struct{} // nil before the first line
}

func (o *outgoing) send(line []byte) {
	previous := o.lastSent
	sent := make(chan struct{})
	o.lastSent = sent
	go func() {
		defer close(sent)
		if previous != nil {
			<-previous
		}
		_, _ = o.conn.Write(line) // if the connection is lost, its reader ends the process
	}()
}

// awaitStop waits for a try that has been asked to stop, and kills its process if it will not.
// One that succeeds meanwhile counts, as in any other kind of stage.
func (p *Pool) awaitStop(t *try, c *connection, why error) (Answer, error) {
	select {
	case answer := <-t.answered:
		if answer.Then == "retry" {
			return Answer{}, fmt.Errorf("%w\n%s", why, answer.Error) // its traceback shows where it was waiting
		}
		return answer, nil
	case <-c.process.gone:
	case <-time.After(p.StopTimeout):
		c.process.end(ending{reason: fmt.Sprintf("it was killed, since a try of %s did not stop within %v", t.request.ID, p.StopTimeout)})
		<-c.process.gone
		why = fmt.Errorf("%w; its worker was killed", why)
	}
	return t.lateAnswerOr(why)
}

// lateAnswerOr returns the answer if the process sent one just before it went.
func (t *try) lateAnswerOr(err error) (Answer, error) {
	select {
	case answer := <-t.answered:
		return answer, nil
	default:
		return Answer{}, err
	}
}

func (p *Pool) awaitRoom(ctx context.Context, t *try) (*connection, error) {
	p.mu.Lock()
	p.lastTry++
	t.number = p.lastTry
	p.waiting = append(p.waiting, t)
	p.assignWaiting()
	p.mu.Unlock()

	for {
		var err error
		select {
		case c := <-t.assigned:
			return c, nil
		case <-ctx.Done():
			err = context.Cause(ctx)
		case <-time.After(workerWait):
			if notReady := p.ready(t.request.Queue, t.request.Function); notReady != nil {
				err = fmt.Errorf("%w: %w", ErrInterrupted, notReady)
			}
		}
		if err != nil {
			p.withdraw(t)
			return nil, err
		}
	}
}
