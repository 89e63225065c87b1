package main

import (
	"fmt"
	"io"
	"net/http"
	"strconv"
	"sync"
	"time"
)

const (
	quotaTokens = 40_000
	quotaWindow = 2 * time.Second // a minute at real vendors
	perToken    = quotaWindow / quotaTokens
	latency     = 100 * time.Millisecond
)

func countTokens(prompt string) int { return len(prompt) / 4 }

// allowance is the most that a client can have spent after elapsed. The quota starts full, and refills evenly.
func allowance(elapsed time.Duration) int { return quotaTokens + int(elapsed/perToken) }

// A tokenAPI charges each prompt to its quota, and states what is left in the headers that OpenAI uses.
type tokenAPI struct {
	mu      sync.Mutex
	fullAt  time.Time
	charges []charge
	refused int
}

type charge struct {
	at     time.Time
	tokens int
}

func (a *tokenAPI) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	prompt, err := io.ReadAll(r.Body)
	if err != nil {
		http.Error(w, "unreadable prompt", http.StatusBadRequest)
		return
	}
	untilFull, accepted := a.take(countTokens(string(prompt)))
	w.Header().Set("X-Ratelimit-Limit-Tokens", strconv.Itoa(quotaTokens))
	w.Header().Set("X-Ratelimit-Remaining-Tokens", strconv.Itoa(quotaTokens-int(untilFull/perToken)))
	w.Header().Set("X-Ratelimit-Reset-Tokens", untilFull.Round(time.Millisecond).String())
	if !accepted {
		http.Error(w, "rate limit reached for tokens", http.StatusTooManyRequests)
		return
	}
	time.Sleep(latency)
	fmt.Fprintln(w, "an answer")
}

func (a *tokenAPI) take(tokens int) (untilFull time.Duration, accepted bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	now := time.Now()
	untilFull = max(a.fullAt.Sub(now), 0)
	afterCharge := untilFull + time.Duration(tokens)*perToken
	if afterCharge > quotaWindow {
		a.refused++
		return untilFull, false
	}
	a.fullAt = now.Add(afterCharge)
	a.charges = append(a.charges, charge{at: now, tokens: tokens})
	return afterCharge, true
}

func (a *tokenAPI) spentBy(t time.Time) (tokens int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, c := range a.charges {
		if !c.at.After(t) {
			tokens += c.tokens
		}
	}
	return tokens
}

func (a *tokenAPI) refusals() int {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.refused
}
