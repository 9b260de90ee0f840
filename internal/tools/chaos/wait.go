package main

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// patience is how long anything may take to heal.
const patience = 2 * time.Minute

// errTooLong is the product's failure, where any other error is the run's.
var errTooLong = errors.New("gave up waiting")

func receive[T any](ctx context.Context, limit time.Duration, what string, from <-chan T) (value T, err error) {
	select {
	case value = <-from:
		return value, nil
	case <-time.After(limit):
		return value, fmt.Errorf("%w for %s after %v", errTooLong, what, limit)
	case <-ctx.Done():
		return value, context.Cause(ctx)
	}
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// until polls a condition. Its errors count as "not yet", since servers come and go.
func until(ctx context.Context, what string, holds func() (bool, error)) error {
	for began := time.Now(); ; {
		ok, last := holds()
		if ok && last == nil {
			return nil
		} else if time.Since(began) > patience {
			return errors.Join(fmt.Errorf("%w for %s after %v", errTooLong, what, patience), last)
		}
		if err := sleep(ctx, 50*time.Millisecond); err != nil {
			return err
		}
	}
}
