package main

import (
	"fmt"
	"runtime"
	"slices"
	"syscall"
	"time"
)

// A row sets ration beside one peer. Each function does the same job once; a job is made of units tasks or calls.
type row struct {
	work, peer   string
	target       float64 // the least that the peer's time over ration's should be; 0: none
	units        int
	ours, theirs func()
}

const sampleTime = 20 * time.Millisecond

// compare prints each row's median ratio over interleaved pairs, so that the machine's noise hits both sides.
func compare(rows ...row) { compareAbove(nil, rows...) }

// compareAbove takes the cost of a baseline job, if one is given, off both sides.
func compareAbove(baseline func(), rows ...row) {
	fmt.Println("\n| Work | Peer | ration ns | peer ns | Ratio | Target | ration CPU ns | peer CPU ns | ration allocs | peer allocs |")
	fmt.Println("|---|---|--:|--:|--:|---|--:|--:|--:|--:|")
	for _, r := range rows {
		if !selected(r.work + " " + r.peer) {
			continue
		}
		ours, theirs := newSampler(r.ours, r.units), newSampler(r.theirs, r.units)
		var ratios []float64
		for range *rounds {
			if baseline != nil {
				base := newSampler(baseline, r.units)
				base.sample()
				ours.baseline, theirs.baseline = base, base
			}
			ratios = append(ratios, theirs.sample()/ours.sample())
		}
		ratio := median(ratios)
		fmt.Printf("| %s | %s | %.1f | %.1f | %.2fx | %s | %.0f | %.0f | %.3g | %.3g |\n", r.work, r.peer,
			median(ours.times), median(theirs.times), ratio, verdict(r.target, ratio),
			median(ours.cpu), median(theirs.cpu), median(ours.allocs), median(theirs.allocs))
	}
}

func verdict(target, ratio float64) string {
	if target == 0 {
		return ""
	}
	return fmt.Sprintf("%.3gx %s", target, metOrMissed(ratio >= target))
}

func metOrMissed(met bool) string {
	if met {
		return "met"
	}
	return "MISSED"
}

// A sampler times a job, repeated to fill about sampleTime. Its figures are per unit.
type sampler struct {
	job                func()
	repeats, units     int
	times, cpu, allocs []float64
	baseline           *sampler
}

func newSampler(job func(), units int) *sampler {
	s := &sampler{job: job, units: units}
	for start := time.Now(); time.Since(start) < sampleTime; s.repeats++ {
		job()
	}
	return s
}

func (s *sampler) sample() float64 {
	var before, after runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&before)
	start, startCPU := time.Now(), processorTime()
	for range s.repeats {
		s.job()
	}
	elapsed, used := time.Since(start), processorTime()-startCPU
	runtime.ReadMemStats(&after)
	units := float64(s.repeats * s.units)
	ns, allocs := float64(elapsed)/units, float64((after.Mallocs-before.Mallocs)*1000/uint64(units))/1000
	cpu := float64(used) / units
	if b := s.baseline; b != nil {
		ns, cpu, allocs = ns-b.times[0], cpu-b.cpu[0], allocs-b.allocs[0]
	}
	s.times, s.cpu, s.allocs = append(s.times, ns), append(s.cpu, cpu), append(s.allocs, allocs)
	return ns
}

// processorTime is what the process has used so far, on all cores.
func processorTime() time.Duration {
	var usage syscall.Rusage
	check(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

// timeEach is the median time per unit of a job that has no peer.
func timeEach(units int, job func()) float64 {
	s := newSampler(job, units)
	for range min(*rounds, 5) {
		s.sample()
	}
	return median(s.times)
}
