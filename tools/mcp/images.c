#include "tools/mcp/images.h"

#include <string.h>

#include "lib/alloc.h"
#include "lib/codes.h"
#include "lib/io.h"
#include "lib/units.h"

/* As base64 it stays under 5 MB, the lowest limit among the models' interfaces. */
#define MAX_IMAGE_BYTES ((size_t)(7 * MIB / 2))
#define MAX_IMAGES 16

struct mcp_image {
    LIST_ENTRY(mcp_image) link;
    struct mcp_request request;
    bool answered;   /* it is kept only to learn which job to cancel */
    bool reopened;   /* the sandbox, for this call */
    int64_t awaited; /* the file.read that is under way */
    int64_t deadline_ms;
    struct buffer bytes;
};

static bool has_at(const struct buffer *bytes, size_t offset, const char *mark)
{
    return bytes->length > offset + strlen(mark) &&
           memcmp(bytes->data + offset, mark, strlen(mark)) == 0;
}

static const char *media_type(const struct buffer *bytes)
{
    if (has_at(bytes, 0, "\x89PNG\r\n\x1a\n"))
        return "image/png";
    if (has_at(bytes, 0, "\xff\xd8\xff"))
        return "image/jpeg";
    if (has_at(bytes, 0, "GIF87a") || has_at(bytes, 0, "GIF89a"))
        return "image/gif";
    return has_at(bytes, 0, "RIFF") && has_at(bytes, 8, "WEBPVP8") ? "image/webp" : NULL;
}

static json_t *path_of(const struct mcp_request *request)
{
    return json_object_get(request->arguments, "path");
}

/* With no `failure`, the call has had its answer or is to get none. */
static void conclude(struct mcp_image *image, const char *failure)
{
    if (image->answered)
        return;
    if (failure)
        mcp_answer_call(&image->request, failure, NULL, true);
    mcp_request_release(&image->request);
    buffer_free(&image->bytes);
    image->answered = true;
}

static void image_free(struct mcp_images *images, struct mcp_image *image, const char *failure)
{
    conclude(image, failure);
    LIST_REMOVE(image, link);
    images->count--;
    free(image);
}

static void ask(struct mcp_images *images, struct mcp_image *image, const char *id)
{
    struct error error;

    image->awaited =
        id ? mcp_session_send(images->session, "file.read", json_pack("{s:s}", "id", id), &error)
           : mcp_session_read_file(images->session, path_of(&image->request), image->reopened,
                                   &error);
    if (image->awaited < 0)
        image_free(images, image, error.message);
}

void mcp_images_begin(struct mcp_images *images, const struct mcp_request *request)
{
    if (images->count == MAX_IMAGES) {
        mcp_answer_call(request, "too many images are being read; wait for one to return", NULL,
                        true);
        return;
    }
    struct mcp_image *image = xcalloc(1, sizeof(*image));

    *image = (struct mcp_image){.request = *request,
                                .deadline_ms = clock_now_ms() + images->session->options->wait_ms};
    mcp_request_hold(request);
    LIST_INSERT_HEAD(&images->list, image, link);
    images->count++;
    ask(images, image, NULL);
}

static void add_piece(struct mcp_image *image, struct sandglass_message *piece, bool is_last)
{
    CLEANUP_BUFFER struct buffer text = {0};
    const char *path = json_string_value(path_of(&image->request));
    size_t length;
    const void *data = sandglass_get_bytes(piece, "", &length);

    buffer_append(&image->bytes, data ?: "", length);
    const char *type = media_type(&image->bytes);
    if (!type) {
        buffer_printf(&text, "%s is not a PNG, JPEG, GIF or WebP image; convert it with run", path);
        conclude(image, text.data);
    } else if (image->bytes.length > MAX_IMAGE_BYTES) {
        buffer_printf(&text, "%s is larger than the limit of %s; make a smaller copy with run",
                      path, units_size(MAX_IMAGE_BYTES).text);
        conclude(image, text.data);
    } else if (is_last) {
        buffer_printf(&text, "[%s: %s, %s]", path, type, units_size(image->bytes.length).text);
        mcp_answer_image(&image->request, text.data, type, &image->bytes);
        conclude(image, NULL);
    }
}

static void take_answer(struct mcp_images *images, struct mcp_image *image,
                        struct sandglass_message *message)
{
    const char *id = sandglass_get_string(message, "id") ?: "";
    bool is_last = sandglass_get_int(message, "eof", 0);
    int code = sandglass_message_error(message);

    if (code == RPC_NOT_FOUND && !image->answered && !image->reopened && !image->bytes.length) {
        image->reopened = true;
        ask(images, image, NULL);
        return;
    }
    if (code) {
        image_free(images, image, sandglass_get_string(message, "message") ?: "the read failed");
        return;
    }
    if (!image->answered)
        add_piece(image, message, is_last);
    if (!image->answered) {
        ask(images, image, id);
        return;
    }
    if (!is_last)
        mcp_session_send(images->session, "job.cancel", json_pack("{s:s}", "id", id),
                         &(struct error){0});
    image_free(images, image, NULL);
}

void mcp_images_receive(struct mcp_images *images, struct sandglass_message *message)
{
    struct mcp_image *image;

    LIST_FOREACH (image, &images->list, link)
        if (image->awaited == sandglass_message_id(message))
            break;
    if (image)
        take_answer(images, image, message);
}

void mcp_images_cancel(struct mcp_images *images, const json_t *id)
{
    struct mcp_image *image;

    LIST_FOREACH (image, &images->list, link)
        if (!image->answered && json_equal(image->request.id, id))
            conclude(image, NULL);
}

int64_t mcp_images_advance(struct mcp_images *images, int64_t now_ms)
{
    int64_t next_ms = INT64_MAX;
    struct mcp_image *image;

    LIST_FOREACH (image, &images->list, link) {
        if (now_ms >= image->deadline_ms)
            conclude(image, "the image was not read in time: the read waits for a slot or for "
                            "approval, or its file system does not answer");
        if (!image->answered)
            next_ms = MIN(next_ms, image->deadline_ms - now_ms);
    }
    return next_ms;
}

void mcp_images_end(struct mcp_images *images, const char *why)
{
    for (struct mcp_image *image = LIST_FIRST(&images->list), *next; image; image = next) {
        next = LIST_NEXT(image, link);
        image_free(images, image, why);
    }
}
