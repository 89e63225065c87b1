// Package progress draws a count on standard error, when that is a terminal.
package progress

import (
	"fmt"
	"os"
	"sync"
	"time"
)

// A Bar counts finished items. It is safe for concurrent use.
type Bar struct {
	label       string
	visible     bool
	mu          sync.Mutex
	done, total int
	drawn       time.Time
}

// New returns a Bar for total items.
func New(label string, total int) *Bar {
	info, err := os.Stderr.Stat()
	return &Bar{label: label, total: total, visible: err == nil && info.Mode()&os.ModeCharDevice != 0}
}

// Step counts one item.
func (b *Bar) Step() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.done++
	if b.visible && time.Since(b.drawn) > 50*time.Millisecond {
		b.drawn = time.Now()
		fmt.Fprintf(os.Stderr, "\r%s %d/%d", b.label, b.done, b.total)
	}
}

// Clear wipes the count off the screen.
func (b *Bar) Clear() {
	if b.visible {
		fmt.Fprint(os.Stderr, "\r\x1b[K")
	}
}
