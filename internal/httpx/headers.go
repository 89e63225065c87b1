package httpx

import (
	"cmp"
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
		longest(h["X-Amz-Retry-After"], inMilliseconds),
		longest(h["Retry-After"], func(value string) time.Duration {
			// A proxy may have joined two lines. No date starts with a number and a comma.
			first, _, _ := strings.Cut(value, ",")
			return cmp.Or(span(decimal(first), time.Second), untilDate(h, value))
		}))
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

// untilReset reads seconds from now, a duration such as 6m0s, a Unix time in seconds or milliseconds, or a date. No
// quota lasts years, so the size tells the numbers apart.
func untilReset(h http.Header, value string) (wait time.Duration, isDate bool) {
	const leastUnixSeconds, leastUnixMilliseconds = 1e8, 1e11
	n := decimal(value)
	switch {
	case n < 0:
		if d, err := time.ParseDuration(strings.TrimSpace(value)); err == nil {
			return max(d, 0), false
		}
		return untilDate(h, value), true
	case n < leastUnixSeconds:
		return span(n, time.Second), false
	case n >= leastUnixMilliseconds:
		n /= 1000
	}
	return max(time.Unix(0, 0).Add(span(n, time.Second).Round(time.Millisecond)).Sub(sentAt(h)), 0), true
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
	for _, layout := range [...]string{time.RFC1123, time.RFC850, time.ANSIC, time.RFC1123Z, time.RFC3339, "2006-01-02T15:04Z07:00"} {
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
