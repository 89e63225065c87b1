package integration

import (
	"context"
	"math"
	"math/rand/v2"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ration/ration"
)

// drawPrompts returns the same prompts every time, of 100 to 10,000 tokens.
func drawPrompts(n int) []string {
	random := rand.New(rand.NewPCG(1, 2))
	prompts := make([]string, n)
	for i := range prompts {
		prompts[i] = promptOf(int(100 * math.Pow(100, random.Float64())))
	}
	return prompts
}

func TestStatedTokenQuotaLosesNoPrompt(t *testing.T) {
	forEachLLM(t, func(t *testing.T, vendor llm, ask askFunc) {
		const workers = 16
		prompts := drawPrompts(160) // over twice the quota
		quota := &bucket{limit: 150_000, window: 2 * time.Second}
		api, httpClient := serve(t, vendor.handler(quota)), defaultClient()

		answers, err := ration.Map(bounded(t), prompts, workers, func(ctx context.Context, prompt string) (answer, error) {
			return ask(ctx, httpClient, api.url, prompt)
		})

		require.NoError(t, err)
		for i, prompt := range prompts {
			assert.Equal(t, answerTo(prompt), answers[i])
		}
		assert.LessOrEqual(t, quota.refusals(), len(prompts)/10)
	})
}

func TestCostPassesThroughTheSDK(t *testing.T) {
	forEachLLM(t, func(t *testing.T, vendor llm, ask askFunc) {
		limiter := ration.NewLimiter(16, ration.Quota(10_000, time.Hour))
		httpClient := &http.Client{Transport: &ration.Transport{Limiter: limiter}}
		api, prompt := serve(t, vendor.handler(nil)), promptOf(900)
		askAndSettle := func(ctx context.Context) error {
			ctx, settle := ration.WithCost(ctx, len(prompt)/4+maxTokens)
			reply, err := ask(ctx, httpClient, api.url, prompt)
			if err != nil {
				return err
			}
			settle(reply.tokens)
			return nil
		}

		// Each call reserves 2,900 tokens and uses 902. Unsettled, three would fit, and uncounted, any number.
		const fit = 8
		ctx := bounded(t)
		for i := range fit {
			require.NoError(t, askAndSettle(ctx), "call %d", i+1)
		}
		assert.ErrorIs(t, askAndSettle(ctx), context.DeadlineExceeded)
		assert.NoError(t, ctx.Err(), "the call is refused without waiting for its deadline")
		assert.EqualValues(t, fit, api.requests.Load())
	})
}

func TestOnlyRationRetriesAPrompt(t *testing.T) {
	forEachLLM(t, func(t *testing.T, vendor llm, ask askFunc) {
		api := serve(t, withHeader("X-Should-Retry", "true", vendor.serverError))
		_, err := ask(bounded(t), impatientClient(), api.url, promptOf(1))
		assert.ErrorContains(t, err, ": 500 ")
		assert.EqualValues(t, fewAttempts, api.requests.Load())
	})
}

func TestClassifyRetriesAPromptAfterAServerError(t *testing.T) {
	forEachLLM(t, func(t *testing.T, vendor llm, ask askFunc) {
		transport := &ration.Transport{Classify: func(resp *http.Response, verdict error) error {
			if resp.StatusCode == http.StatusInternalServerError {
				return &ration.StatusError{StatusCode: resp.StatusCode}
			}
			return verdict
		}}
		api := serve(t, refuseFirst(1, vendor.serverError, vendor.handler(nil)))
		got, err := ask(bounded(t), &http.Client{Transport: transport}, api.url, promptOf(1))
		require.NoError(t, err)
		assert.Equal(t, answerTo(promptOf(1)), got)
		assert.EqualValues(t, 2, api.requests.Load())
	})
}
