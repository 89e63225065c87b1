package rationgrpc

import (
	"math"
	"strconv"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

// A pushback is what a server has said about retrying.
type pushback struct {
	namesWait    bool // which may be 0
	wait         time.Duration
	forbidsRetry bool
}

// readPushback takes the longest of the waits that the trailer and the RetryInfo details name.
func readPushback(st *status.Status, trailer metadata.MD) pushback {
	p := readPushbackTrailer(trailer["grpc-retry-pushback-ms"])
	for _, detail := range st.Details() {
		if info, ok := detail.(*errdetails.RetryInfo); ok {
			p.namesWait, p.wait = true, max(p.wait, info.GetRetryDelay().AsDuration())
		}
	}
	return p
}

func readPushbackTrailer(values []string) pushback {
	if len(values) == 0 {
		return pushback{}
	}
	ms, err := strconv.ParseInt(values[0], 10, 64)
	if err != nil || ms < 0 || len(values) > 1 {
		return pushback{forbidsRetry: true}
	}
	const longest = math.MaxInt64 / int64(time.Millisecond)
	return pushback{namesWait: true, wait: time.Duration(min(ms, longest)) * time.Millisecond}
}
