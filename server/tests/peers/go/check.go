package main

import (
	"fmt"
	"reflect"
	"runtime/debug"
	"time"
)

const (
	// For what should happen at once; long, because the machine may be busy.
	patience = 30 * time.Second
	// For what the client would also notice by its own timers, which take 20 seconds.
	promptly = 10 * time.Second
)

type failure string

// failf ends the scenario. Only the scenario's own goroutine may call it.
func failf(format string, args ...any) {
	panic(failure(fmt.Sprintf(format, args...) + "\n" + string(debug.Stack())))
}

func must(err error) {
	if err != nil {
		failf("%v", err)
	}
}

func equal[T any](what string, expected, actual T) {
	if !reflect.DeepEqual(expected, actual) {
		failf("%s: expected %v, got %v", what, expected, actual)
	}
}

// within reports whether the condition came to hold in time.
func within(limit time.Duration, condition func() bool) bool {
	for deadline := time.Now().Add(limit); !condition(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}

func until(limit time.Duration, what string, condition func() bool) {
	if !within(limit, condition) {
		failf("waited %v in vain for %s", limit, what)
	}
}
