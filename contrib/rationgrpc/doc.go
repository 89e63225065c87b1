// Package rationgrpc limits and retries a gRPC client's calls with a [ration.Limiter] and a [ration.RetryPolicy].
//
// # Throttling
//
// A call is throttled if it fails with RESOURCE_EXHAUSTED, or if a failure has a RetryInfo detail or a
// grpc-retry-pushback-ms trailer. The limiter learns from that, and keeps to any wait that the server named. An
// oversized message is not throttling. Each connection's target learns alone, unless [KeyBy] says otherwise.
//
// # Retries
//
// By default a call is retried only if it was never sent, or the server turned it away: with RESOURCE_EXHAUSTED, or
// with UNAVAILABLE and a wait. [Idempotent] allows more. A pushback trailer that is negative, unreadable or repeated
// rules out any retry. The policy's If can only rule retries out, and a failure counts for a [ration.Breaker] whether
// or not it is retried.
//
// # Errors
//
// A call that fails returns its last attempt's status, with the code, message and details unchanged. If its context
// ends, the code is CANCELLED or DEADLINE_EXCEEDED. If the limiter lets no attempt start, the code is
// RESOURCE_EXHAUSTED for [ration.ErrQueueFull], UNAVAILABLE for [ration.ErrUnavailable], ABORTED for
// [ration.ErrDeadlock], INTERNAL for [ration.ErrInvalid], and DEADLINE_EXCEEDED if it could not start in time.
// [errors.Is] finds ration's error, or the context's, too.
package rationgrpc
