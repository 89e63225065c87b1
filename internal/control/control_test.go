package control

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

const start = Time(time.Hour)

func TestHowManyRefusalsAreBeyondChance(t *testing.T) {
	for chance, inARow := range map[float64]int{0: 4, 0.1: 6, mostBackground: 17} {
		assert.False(t, isBeyondChance(inARow-1, 1, chance))
		assert.True(t, isBeyondChance(inARow, 1, chance))
	}
	assert.False(t, isBeyondChance(1e6, 0.3, 0.3))
}

func TestARunGoesByTheOrderOfStarts(t *testing.T) {
	var r run
	for _, number := range []int{13, 11, 14, 12} {
		r.add(number, &Call{Attempt: 1, Start: start.Add(time.Duration(number) * time.Second)})
	}
	assert.True(t, r.isLong(0))
	assert.Equal(t, 3*time.Second, r.length())
	assert.False(t, r.isEndedBy(10))
	assert.True(t, r.isEndedBy(15))
}

func TestAPeakIgnoresAFluke(t *testing.T) {
	var p peak
	for _, level := range []int{8, 9, 8, 7, 8} {
		p.addAccepted(start, level, time.Second)
	}
	assert.Equal(t, 8, p.level())
}

func TestAMeterLeavesOutRefusedCalls(t *testing.T) {
	var m meter
	for i := range 40 {
		at := start.Add(time.Duration(i) * 100 * time.Millisecond)
		m.add(at)
		if i%4 == 0 {
			m.remove(at)
		}
	}
	assert.InDelta(t, 7.5, m.perSecond(start.Add(4*time.Second), 0), 0.01)
}

func TestTimeStopsAtNever(t *testing.T) {
	assert.Equal(t, Never, start.Add(scale(time.Hour, 1e30)))
}
