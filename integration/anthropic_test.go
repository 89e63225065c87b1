package integration

import (
	"context"
	"fmt"
	"math"
	"net/http"
	"strconv"
	"testing"
	"time"

	"github.com/anthropics/anthropic-sdk-go/v2"
	"github.com/anthropics/anthropic-sdk-go/v2/option"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var anthropicAPI = llm{
	name:   "anthropic",
	ask:    askAnthropic,
	stream: streamAnthropic,
	stateBalance: func(h http.Header, unit string, b balance) {
		if unit == "Tokens" {
			b.remaining = (b.remaining + 500) / 1000 * 1000 // to the nearest thousand
		}
		h.Set("Anthropic-Ratelimit-"+unit+"-Limit", strconv.Itoa(b.limit))
		h.Set("Anthropic-Ratelimit-"+unit+"-Remaining", strconv.Itoa(b.remaining))
		h.Set("Anthropic-Ratelimit-"+unit+"-Reset", roundUp(time.Now().Add(b.untilFull)).UTC().Format(time.RFC3339))
	},
	refusal: func(b balance) http.HandlerFunc {
		seconds := int(math.Ceil(b.shortFor.Seconds()))
		return withHeader("Retry-After", strconv.Itoa(seconds), anthropicError(http.StatusTooManyRequests, "rate_limit_error"))
	},
	answer: func(promptTokens int) string {
		return anthropicMessage(fmt.Sprintf(`{"type":"text","text":%q}`, answerText), promptTokens, answerTokens)
	},
	events: func(promptTokens int) []string {
		return []string{
			anthropicEvent("message_start", `,"message":`+anthropicMessage("", promptTokens, 0)),
			anthropicEvent("content_block_start", `,"index":0,"content_block":{"type":"text","text":""}`),
			anthropicEvent("content_block_delta", fmt.Sprintf(`,"index":0,"delta":{"type":"text_delta","text":%q}`, answerText)),
			anthropicEvent("content_block_stop", `,"index":0`),
			anthropicEvent("message_delta", fmt.Sprintf(`,"delta":{"stop_reason":"end_turn"},"usage":{"output_tokens":%d}`, answerTokens)),
			anthropicEvent("message_stop", ""),
		}
	},
	serverError: anthropicError(http.StatusInternalServerError, "api_error"),
}

func anthropicMessage(content string, inputTokens, outputTokens int) string {
	const format = `{"id":"1","type":"message","role":"assistant","content":[%s],"usage":{"input_tokens":%d,"output_tokens":%d}}`
	return fmt.Sprintf(format, content, inputTokens, outputTokens)
}

func anthropicEvent(kind, moreFields string) string {
	return fmt.Sprintf("event: %s\ndata: {\"type\":%q%s}", kind, kind, moreFields)
}

func anthropicError(status int, kind string) http.HandlerFunc {
	return replyJSON(status, fmt.Sprintf(`{"type":"error","error":{"type":%q,"message":"Not now."}}`, kind))
}

func anthropicClient(httpClient *http.Client, url string) anthropic.Client {
	options := []option.RequestOption{
		option.WithHTTPClient(httpClient),
		option.WithMaxRetries(0),
	}
	options = append(options, option.WithoutEnvironmentDefaults(), option.WithBaseURL(url), option.WithAPIKey(dummySecret))
	return anthropic.NewClient(options...)
}

func anthropicParams(prompt string) anthropic.MessageNewParams {
	return anthropic.MessageNewParams{
		Model:     "model",
		MaxTokens: maxTokens,
		Messages:  []anthropic.MessageParam{anthropic.NewUserMessage(anthropic.NewTextBlock(prompt))},
	}
}

func askAnthropic(ctx context.Context, httpClient *http.Client, url, prompt string) (answer, error) {
	client := anthropicClient(httpClient, url)
	message, err := client.Messages.New(ctx, anthropicParams(prompt))
	if err != nil {
		return answer{}, err
	}
	return anthropicAnswer(message), nil
}

func streamAnthropic(ctx context.Context, httpClient *http.Client, url, prompt string) (answer, error) {
	client := anthropicClient(httpClient, url)
	stream := client.Messages.NewStreaming(ctx, anthropicParams(prompt))
	defer stream.Close()
	var whole anthropic.Message
	for stream.Next() {
		if err := whole.Accumulate(stream.Current()); err != nil {
			return answer{}, err
		}
	}
	if err := stream.Err(); err != nil {
		return answer{}, err
	}
	return anthropicAnswer(&whole), nil
}

func anthropicAnswer(message *anthropic.Message) answer {
	return answer{text: message.Content[0].Text, tokens: int(message.Usage.InputTokens + message.Usage.OutputTokens)}
}

func TestAnthropicOverloadIsRetried(t *testing.T) {
	const statusOverloaded = 529
	api := serve(t, refuseFirst(2, anthropicError(statusOverloaded, "overloaded_error"), anthropicAPI.handler(nil)))
	got, err := askAnthropic(bounded(t), defaultClient(), api.url, promptOf(100))
	require.NoError(t, err)
	assert.Equal(t, answerTo(promptOf(100)), got)
	assert.EqualValues(t, 3, api.requests.Load())
}
