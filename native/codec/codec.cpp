#include "codec/codec.hpp"

#include "codec/patches/patch_codec.hpp"

namespace stepwell {

const std::vector<const Codec*>& codecs() {
    // Never destroyed: a daemon thread may still be reading while the process exits.
    static const auto* all = new std::vector<const Codec*>{new PatchCodec};
    return *all;
}

int choose_codec(size_t size) {
    // The newest goes first.
    for (int i = int(codecs().size()) - 1; i >= 0; --i)
        if (codecs()[i]->accepts(size)) return i;
    return -1;
}

std::vector<std::unique_ptr<Encoder>> make_encoders() {
    std::vector<std::unique_ptr<Encoder>> encoders;
    for (const Codec* codec : codecs()) encoders.push_back(codec->make_encoder());
    return encoders;
}

std::vector<std::unique_ptr<Decoder>> make_decoders() {
    std::vector<std::unique_ptr<Decoder>> decoders;
    for (const Codec* codec : codecs()) decoders.push_back(codec->make_decoder());
    return decoders;
}

}  // namespace stepwell
