package main

import (
	"fmt"
	"io"
	"strings"
	"time"
)

// drawChart has a row for each second of the longest run, and a column of bars for each run.
func drawChart(out io.Writer, runs []run, batchTokens int) {
	const barWidth = 32
	cells := func(tokens int) int { return min(tokens, batchTokens) * barWidth / batchTokens }

	fmt.Fprintln(out, "Tokens spent (#), and allowed by the quota but not spent (.). A full bar is the whole batch.")
	heading, longest := "    ", time.Duration(0)
	for _, r := range runs {
		heading += fmt.Sprintf("  %-*s", barWidth+2, r.client)
		longest = max(longest, r.took)
	}
	fmt.Fprintf(out, "\n%s\n", strings.TrimRight(heading, " "))
	for elapsed := time.Second; elapsed < longest+time.Second; elapsed += time.Second {
		fmt.Fprintf(out, "%4v", elapsed)
		for _, r := range runs {
			spent, allowed := cells(r.api.spentBy(r.began.Add(elapsed))), cells(allowance(elapsed))
			fmt.Fprintf(out, "  |%-*s|", barWidth, strings.Repeat("#", spent)+strings.Repeat(".", allowed-spent))
		}
		fmt.Fprintln(out)
	}
}
