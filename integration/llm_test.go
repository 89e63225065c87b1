package integration

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"
)

const (
	token        = "bla " // occurs in a request only as part of the prompt
	maxTokens    = 2000   // what a prompt allows for its answer
	answerTokens = 2      // what the answer takes
	answerText   = "Hello there"
)

// An llm is both ends of a vendor's API for prompts.
type llm struct {
	name        string
	ask, stream askFunc

	stateBalance func(h http.Header, unit string, b balance)
	refusal      func(balance) http.HandlerFunc
	answer       func(promptTokens int) string
	events       func(promptTokens int) []string
	serverError  http.HandlerFunc
}

// An askFunc sends a prompt through an SDK.
type askFunc func(ctx context.Context, httpClient *http.Client, url, prompt string) (answer, error)

// An answer is what an SDK reports.
type answer struct {
	text   string
	tokens int
}

func promptOf(tokens int) string { return strings.Repeat(token, tokens) }

func answerTo(prompt string) answer {
	return answer{text: answerText, tokens: len(prompt)/len(token) + answerTokens}
}

// handler charges each prompt to a quota of tokens, and states the balance. With a nil quota, it does neither.
func (v llm) handler(quota *bucket) http.HandlerFunc {
	const latency = 10 * time.Millisecond
	requests := &bucket{limit: 10_000, window: time.Minute} // stated beside the tokens, and never spent
	return func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		var params struct{ Stream bool }
		if err != nil || json.Unmarshal(body, &params) != nil {
			http.Error(w, "unreadable request", http.StatusBadRequest)
			return
		}
		promptTokens := strings.Count(string(body), token)
		if quota != nil {
			left := quota.take(promptTokens + answerTokens)
			v.stateBalance(w.Header(), "Tokens", left)
			v.stateBalance(w.Header(), "Requests", requests.take(1))
			if left.shortFor > 0 {
				v.refusal(left)(w, r)
				return
			}
		}
		time.Sleep(latency)
		if !params.Stream {
			replyJSON(http.StatusOK, v.answer(promptTokens))(w, r)
			return
		}
		w.Header().Set("Content-Type", "text/event-stream")
		for _, event := range v.events(promptTokens) {
			io.WriteString(w, event+"\n\n")
			w.(http.Flusher).Flush()
		}
	}
}

// forEachLLM runs test for each vendor, with and without streaming.
func forEachLLM(t *testing.T, test func(*testing.T, llm, askFunc)) {
	t.Parallel()
	for _, v := range []llm{openAIAPI, anthropicAPI} {
		for mode, ask := range map[string]askFunc{"whole": v.ask, "streamed": v.stream} {
			t.Run(v.name+"/"+mode, func(t *testing.T) {
				t.Parallel()
				test(t, v, ask)
			})
		}
	}
}
