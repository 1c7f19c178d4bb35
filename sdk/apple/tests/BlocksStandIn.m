// Copies blocks, by Clang's Block ABI. GNUstep's own functions follow an older one, and copy
// nothing. A block may hold objects and other blocks, but no __block variable.

enum { hasHelpers = 1 << 25, fieldIsBlock = 7 };

// Only their addresses matter.
void *_NSConcreteStackBlock[32], *_NSConcreteGlobalBlock[32];
static char onHeap;

struct Block {
    void *isa;
    int flags, references;
    void *invoke;
    struct {
        unsigned long reserved, size;
        void (*copy)(void *to, const void *from);
        void (*dispose)(void *block);
    } * descriptor;
};

void *_Block_copy(const void *pointer) {
    struct Block *block = (struct Block *)pointer;
    if (block && block->isa == &onHeap) __atomic_add_fetch(&block->references, 1, __ATOMIC_ACQ_REL);
    if (!block || block->isa != _NSConcreteStackBlock) return block;
    struct Block *copy = memcpy(malloc(block->descriptor->size), block, block->descriptor->size);
    copy->isa = &onHeap;
    copy->references = 1;
    if (block->flags & hasHelpers) block->descriptor->copy(copy, block);
    return copy;
}

void _Block_release(const void *pointer) {
    struct Block *block = (struct Block *)pointer;
    if (!block || block->isa != &onHeap) return;
    if (__atomic_sub_fetch(&block->references, 1, __ATOMIC_ACQ_REL)) return;
    if (block->flags & hasHelpers) block->descriptor->dispose(block);
    free(block);
}

void _Block_object_assign(void *to, const void *field, int kind) {
    *(void **)to = kind == fieldIsBlock ? _Block_copy(field) : (void *)[(id)field retain];
}

void _Block_object_dispose(const void *field, int kind) {
    if (kind == fieldIsBlock) _Block_release(field);
    else [(id)field release];
}
