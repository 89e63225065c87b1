package integration

import (
	"context"
	"fmt"
	"net/http"
	"strconv"
	"testing"
	"time"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var openAIAPI = llm{
	name:   "openai",
	ask:    askOpenAI,
	stream: streamOpenAI,
	stateBalance: func(h http.Header, unit string, b balance) {
		h.Set("X-Ratelimit-Limit-"+unit, strconv.Itoa(b.limit))
		h.Set("X-Ratelimit-Remaining-"+unit, strconv.Itoa(b.remaining))
		h.Set("X-Ratelimit-Reset-"+unit, b.untilFull.Round(time.Millisecond).String())
	},
	refusal: func(balance) http.HandlerFunc {
		return openAIError(http.StatusTooManyRequests, "tokens", "rate_limit_exceeded")
	},
	answer: func(promptTokens int) string {
		return fmt.Sprintf(`{"choices":[{"message":{"role":"assistant","content":%q}}],"usage":%s}`, answerText, openAIUsage(promptTokens))
	},
	events: func(promptTokens int) []string {
		return []string{
			fmt.Sprintf(`data: {"id":"1","choices":[{"index":0,"delta":{"role":"assistant","content":%q}}]}`, answerText),
			fmt.Sprintf(`data: {"id":"1","choices":[],"usage":%s}`, openAIUsage(promptTokens)),
			`data: [DONE]`,
		}
	},
	serverError: openAIError(http.StatusInternalServerError, "server_error", "server_error"),
}

func openAIUsage(promptTokens int) string {
	return fmt.Sprintf(`{"prompt_tokens":%d,"completion_tokens":%d,"total_tokens":%d}`, promptTokens, answerTokens, promptTokens+answerTokens)
}

func openAIError(status int, kind, code string) http.HandlerFunc {
	return replyJSON(status, fmt.Sprintf(`{"error":{"message":"Not now.","type":%q,"param":null,"code":%q}}`, kind, code))
}

// openAIChat avoids openai.NewClient, which would read credentials from the environment.
func openAIChat(httpClient *http.Client, url string) openai.ChatService {
	options := []option.RequestOption{
		option.WithHTTPClient(httpClient),
		option.WithMaxRetries(0),
	}
	return openai.NewChatService(append(options, option.WithBaseURL(url), option.WithAPIKey(dummySecret))...)
}

func openAIParams(prompt string) openai.ChatCompletionNewParams {
	return openai.ChatCompletionNewParams{
		Model:               "model",
		MaxCompletionTokens: openai.Int(maxTokens),
		Messages:            []openai.ChatCompletionMessageParamUnion{openai.UserMessage(prompt)},
	}
}

func askOpenAI(ctx context.Context, httpClient *http.Client, url, prompt string) (answer, error) {
	chat := openAIChat(httpClient, url)
	completion, err := chat.Completions.New(ctx, openAIParams(prompt))
	if err != nil {
		return answer{}, err
	}
	return openAIAnswer(completion), nil
}

func streamOpenAI(ctx context.Context, httpClient *http.Client, url, prompt string) (answer, error) {
	chat, params := openAIChat(httpClient, url), openAIParams(prompt)
	params.StreamOptions.IncludeUsage = openai.Bool(true)
	stream := chat.Completions.NewStreaming(ctx, params)
	defer stream.Close()
	var whole openai.ChatCompletionAccumulator
	for stream.Next() {
		whole.AddChunk(stream.Current())
	}
	if err := stream.Err(); err != nil {
		return answer{}, err
	}
	return openAIAnswer(&whole.ChatCompletion), nil
}

func openAIAnswer(completion *openai.ChatCompletion) answer {
	return answer{text: completion.Choices[0].Message.Content, tokens: int(completion.Usage.TotalTokens)}
}

func TestOpenAISpentAccountIsAskedOnce(t *testing.T) {
	api := serve(t, openAIError(http.StatusTooManyRequests, "insufficient_quota", "insufficient_quota"))
	_, err := askOpenAI(bounded(t), defaultClient(), api.url, promptOf(1))
	var refusal *openai.Error
	require.ErrorAs(t, err, &refusal)
	assert.Equal(t, "insufficient_quota", refusal.Code, "the SDK still reads the body that ration looked at")
	assert.EqualValues(t, 1, api.requests.Load())
}
