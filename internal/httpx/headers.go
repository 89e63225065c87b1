package httpx

import (
	"cmp"
	"iter"
	"math"
	"net/http"
	"strconv"
	"strings"
	"time"
)

// retryAfter is the wait that a response asks for outright, or 0.
func retryAfter(h http.Header) time.Duration {
	inMilliseconds := func(value string) time.Duration { return span(decimal(value), time.Millisecond) }
	return cmp.Or(
		longest(h["Retry-After-Ms"], inMilliseconds),
		longest(h["X-Ms-Retry-After-Ms"], inMilliseconds),
		longest(h["Retry-After"], func(value string) time.Duration {
			// A proxy may have joined two lines. No date starts with a number and a comma.
			first, _, _ := strings.Cut(value, ",")
			return cmp.Or(span(decimal(first), time.Second), untilDate(h, value))
		}))
}

// quotaHeaders are in canonical form, so that looking them up costs little on every response.
var quotaHeaders = [...]struct{ remaining, resetAfter, reset string }{
	{"X-Ratelimit-Remaining", "X-Ratelimit-Reset-After", "X-Ratelimit-Reset"},
	{"X-Rate-Limit-Remaining", "X-Rate-Limit-Reset-After", "X-Rate-Limit-Reset"},
	{"Ratelimit-Remaining", "Ratelimit-Reset-After", "Ratelimit-Reset"},
}

// spentQuota reports whether a response says that no calls remain, and how long until some do, if it says.
func spentQuota(h http.Header) (wait time.Duration, spent bool) {
	if len(h) == 0 {
		return 0, false
	}
	for i := range quotaHeaders {
		names := &quotaHeaders[i]
		if remaining := h[names.remaining]; remaining != nil && isZero(remaining) {
			untilReset := func(value string) time.Duration { return untilReset(h, value) }
			wait, spent = max(wait, cmp.Or(longest(h[names.resetAfter], untilReset), longest(h[names.reset], untilReset))), true
		}
	}
	for _, value := range h["Ratelimit"] {
		for remaining, reset := range policies(value) {
			if decimal(remaining) == 0 {
				wait, spent = max(wait, untilReset(h, reset)), true
			}
		}
	}
	return wait, spent
}

func isZero(values []string) bool { return len(values) > 0 && decimal(values[0]) == 0 }

// policies yields each remaining count in a RateLimit field with its reset. Later drafts give them as parameters
// of each policy, and the seventh as members of the whole field.
func policies(field string) iter.Seq2[string, string] {
	return func(yield func(remaining, reset string) bool) {
		whole := map[string]string{}
		for _, member := range splitUnquoted(field, ',') {
			params := map[string]string{}
			for _, param := range splitUnquoted(member, ';') {
				name, value, _ := strings.Cut(param, "=")
				name = strings.ToLower(strings.TrimSpace(name))
				params[name], whole[name] = value, value
			}
			if !yield(cmp.Or(params["r"], params["a"]), cmp.Or(params["t"], params["w"])) {
				return
			}
		}
		yield(whole["remaining"], whole["reset"])
	}
}

func splitUnquoted(s string, separator byte) (parts []string) {
	start, quoted := 0, false
	for i := 0; i < len(s); i++ {
		switch {
		case quoted && s[i] == '\\':
			i++
		case s[i] == '"':
			quoted = !quoted
		case s[i] == separator && !quoted:
			parts, start = append(parts, s[start:i]), i+1
		}
	}
	return append(parts, s[start:])
}

// untilReset reads seconds from now, a Unix time in seconds or milliseconds, or a date. No quota lasts years, so
// the size tells them apart.
func untilReset(h http.Header, value string) time.Duration {
	const leastUnixSeconds, leastUnixMilliseconds = 1e8, 1e11
	n := decimal(value)
	switch {
	case n >= leastUnixMilliseconds:
		n /= 1000
	case n < leastUnixSeconds:
		return cmp.Or(span(n, time.Second), untilDate(h, value))
	}
	return max(time.Unix(0, 0).Add(span(n, time.Second).Round(time.Millisecond)).Sub(sentAt(h)), 0)
}

func untilDate(h http.Header, value string) time.Duration {
	if date, ok := parseDate(value); ok {
		return max(date.Sub(sentAt(h)), 0)
	}
	return 0
}

// sentAt prefers the server's clock, which is the one that its dates refer to.
func sentAt(h http.Header) time.Time {
	if date, ok := parseDate(h.Get("Date")); ok {
		return date
	}
	return time.Now()
}

func parseDate(value string) (time.Time, bool) {
	for _, layout := range [...]string{time.RFC1123, time.RFC850, time.ANSIC, time.RFC1123Z, time.RFC3339} {
		if date, err := time.Parse(layout, strings.TrimSpace(value)); err == nil {
			return date, true
		}
	}
	return time.Time{}, false
}

// decimal reads digits with an optional fraction. Anything else, such as 1e3 or NaN, is -1.
func decimal(value string) float64 {
	value = strings.TrimSpace(value)
	if value == "" || value == "." || strings.Trim(value, "0123456789.") != "" || strings.Count(value, ".") > 1 {
		return -1
	}
	n, _ := strconv.ParseFloat(value, 64) // the only error left is a value too large, for which it gives +Inf
	return n
}

// span is n units, but no less than 0 and no more than a Duration holds.
func span(n float64, unit time.Duration) time.Duration {
	if n *= float64(unit); n < math.MaxInt64 {
		return time.Duration(math.Round(max(n, 0)))
	}
	return math.MaxInt64
}

func longest(values []string, parse func(string) time.Duration) (wait time.Duration) {
	for _, value := range values {
		wait = max(wait, parse(value))
	}
	return wait
}
