// Command bench measures ration beside its peers and prints the ratios as Markdown tables.
//
//	go run . [-only REGEXP] [-rounds N] [-skip-peers] [-svg FILE] [-cpuprofile FILE] [SUITE...]
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"regexp"
	"runtime"
	"runtime/pprof"
	"slices"
)

var (
	only       = flag.String("only", "", "measure only the rows whose name matches this regular expression")
	rounds     = flag.Int("rounds", 15, "interleaved pairs per row")
	skipPeers  = flag.Bool("skip-peers", false, "leave the peers out of the nginx suite")
	svgFile    = flag.String("svg", "", "draw the chart suite's chart in this file")
	cpuProfile = flag.String("cpuprofile", "", "write a CPU profile to this file")
)

type suite struct {
	name string
	run  func(context.Context)
}

var suites = []suite{
	{"fanout", fanOutSuite},
	{"limiter", limiterSuite},
	{"scale", scaleSuite},
	{"calls", callsSuite},
	{"transport", transportSuite},
	{"survey", surveySuite},
	{"nginx", nginxSuite},
	{"breaker", breakerSuite},
	{"postgres", postgresSuite},
	{"chart", chartSuite},
}

func main() {
	log.SetFlags(0)
	flag.Parse()
	for _, name := range flag.Args() {
		if !slices.ContainsFunc(suites, func(s suite) bool { return s.name == name }) {
			log.Fatalf("no suite is called %q", name)
		}
	}
	if *cpuProfile != "" {
		check(pprof.StartCPUProfile(get(os.Create(*cpuProfile))))
		defer pprof.StopCPUProfile()
	}
	// Real callers pass a context that can be cancelled, which costs more than Background.
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	fmt.Printf("%s %s/%s, GOMAXPROCS %d\n", runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.GOMAXPROCS(0))
	for _, s := range suites {
		if flag.NArg() == 0 || slices.Contains(flag.Args(), s.name) {
			fmt.Printf("\n## %s\n", s.name)
			s.run(ctx)
		}
	}
}

func selected(name string) bool { return get(regexp.MatchString(*only, name)) }

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func get[T any](value T, err error) T {
	check(err)
	return value
}
