package lateack

import (
	"errors"
	"fmt"
	"time"

	"github.com/lateack/lateack/ledger"
)

// join fetches the predecessors' results, or leaves the cast held until there are some.
func (d *delivery) join() verdict {
	if len(d.After) == 0 {
		return verdict{}
	}
	waiting := d.progress
	if waiting.GiveUp.IsZero() {
		waiting.GiveUp = time.Now().Add(max(time.Until(d.NotBefore), 0) + d.JoinWait)
	}
	var err error
	d.after, err = d.claim.Join(d.writes, ledger.Join{
		After: d.After, Patience: d.patience(), Grace: max(time.Until(waiting.GiveUp), 0), Progress: waiting.encode(),
	})
	if errors.Is(err, ledger.ErrUnmet) || errors.Is(err, ledger.ErrRefused) {
		return d.end(ledger.Dead, err)
	} else if err != nil {
		return d.unwritten(err)
	}
	return verdict{}
}

// takeKey gets the cast its key, or leaves it held until the key is handed to it.
func (d *delivery) takeKey() verdict {
	var err error
	if d.Key == "" && d.plan.key != nil {
		d.Key, err = d.plan.key(d.current())
	} else {
		err = checkName("the key", d.Key, MaxNameSize) // a replayed letter's may be unfit
	}
	if err != nil {
		return d.end(ledger.Dead, fmt.Errorf("its key: %w", err))
	}
	if d.Key == "" || d.claim.HasKey {
		return verdict{}
	}
	if err := d.claim.TakeKey(d.writes, d.Key, d.patience()); err != nil {
		return d.unwritten(err)
	}
	return verdict{}
}
