// Package pending keeps track of calls that have not returned, so that a stuck one can be named.
package pending

import (
	"slices"
	"sync"
)

// List holds a T for each call in progress. Its zero value is empty.
type List[T any] struct {
	lock  sync.Mutex
	calls []*T
}

// Add lists a call until done is called.
func (l *List[T]) Add(call T) (done func()) {
	entry := &call
	l.lock.Lock()
	defer l.lock.Unlock()
	l.calls = append(l.calls, entry)
	return func() {
		l.lock.Lock()
		defer l.lock.Unlock()
		l.calls = slices.DeleteFunc(l.calls, func(other *T) bool { return other == entry })
	}
}

// All returns the calls in progress, the oldest first.
func (l *List[T]) All() []T {
	l.lock.Lock()
	defer l.lock.Unlock()
	calls := make([]T, len(l.calls))
	for i, call := range l.calls {
		calls[i] = *call
	}
	return calls
}
